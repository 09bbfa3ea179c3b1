"use strict";

// The stage on which an image lies: zoom, pan and dragging, by mouse, pen or fingers.

const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Each script adds its keys, in lower case.
const keys = {};

const LARGEST_ZOOM = 16;
const ZOOM_STEP = 1.25;

const stage = {
  zoom: 1,
  x: 0,
  y: 0,
  // What a plain drag does. Each tool takes the pixels moved to the right and down.
  tool: matchMedia("(pointer: coarse)").matches ? "scroll" : "pan",
  tools: { pan: (right, down) => stage.move(right, down) },
  pointers: new Map(),

  move(right, down) {
    const reach = (side) => (side * (this.zoom + 0.5)) / 2;
    const [across, along] = [reach($("scene").offsetWidth), reach($("scene").offsetHeight)];
    this.x = clamp(this.x + right, -across, across);
    this.y = clamp(this.y + down, -along, along);
    $("scene").style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.zoom})`;
    $("scene").style.setProperty("--zoom", this.zoom);
  },

  // The point of the image under `around`, or in the middle of the stage, stays where it is.
  zoomBy(factor, around) {
    const box = $("stage").getBoundingClientRect();
    const x = around ? around.clientX - box.left - box.width / 2 : 0;
    const y = around ? around.clientY - box.top - box.height / 2 : 0;
    const growth = clamp(this.zoom * factor, 1, LARGEST_ZOOM) / this.zoom;
    this.zoom *= growth;
    this.move((this.x - x) * (growth - 1), (this.y - y) * (growth - 1));
  },

  fit() {
    Object.assign(this, { zoom: 1, x: 0, y: 0 }).move(0, 0);
  },

  // Where a pointer is on the image, in fractions of its width and height.
  placeOf({ clientX, clientY }) {
    const box = $("scene").getBoundingClientRect();
    return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
  },

  drag(event) {
    const last = this.pointers.get(event.pointerId);
    if (!last) return;
    this.pointers.set(event.pointerId, event);
    const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
    const other = [...this.pointers.values()].find((pointer) => pointer !== event);
    if (other) {
      const distance = (from) => Math.hypot(from.clientX - other.clientX, from.clientY - other.clientY) || 1;
      const middle = { clientX: (event.clientX + other.clientX) / 2, clientY: (event.clientY + other.clientY) / 2 };
      this.move(right / 2, down / 2);
      this.zoomBy(distance(event) / distance(last), middle);
    } else {
      this.tools[event.shiftKey || event.buttons > 1 ? "pan" : this.tool](right, down);
    }
  },
};

$("stage").onpointerdown = (event) => {
  if (event.target.closest("button")) return;
  $("stage").setPointerCapture(event.pointerId);
  stage.pointers.set(event.pointerId, event);
};
$("stage").onpointermove = (event) => stage.drag(event);
$("stage").onpointerup = $("stage").onpointercancel = (event) => stage.pointers.delete(event.pointerId);
$("stage").oncontextmenu = (event) => event.preventDefault();
keys["+"] = keys["="] = $("zoom-in").onclick = () => stage.zoomBy(ZOOM_STEP);
keys["-"] = $("zoom-out").onclick = () => stage.zoomBy(1 / ZOOM_STEP);
keys.f = $("zoom-fit").onclick = () => stage.fit();
