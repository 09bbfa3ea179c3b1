// The viewer of one scan. It shows a view, as `reports/views.py` describes it.
// A view may also have `pixels`, which draws the source in place of the pictures, and `box`,
// which says where the pictures lie on the source: left, top, width and height, as fractions.

const part = $("viewer").dataset.part;
const firstNumber = Number($("viewer").dataset.first);
// A mouse wheel sends one event a notch, and a touchpad many small ones.
const WHEEL_STEP = 40;
const DRAG_STEP = 10;

const viewer = {
  view: null,
  index: 0,
  onSlice: [],

  get slice() {
    return this.view.slices[this.index];
  },

  // The place in the view that is nearest to a slice of the scan.
  indexOf(slice) {
    const distances = this.view.slices.map((shown) => Math.abs(shown - slice));
    return distances.reduce((best, distance, index) => (distance < distances[best] ? index : best), 0);
  },

  // Without `keep`, the message takes the place of the image.
  say(text, { keep = false } = {}) {
    $("message").textContent = text;
    if (keep) return;
    this.view = null;
    $("viewer").classList.add("empty");
  },

  // The view opens at `slice`, or else at its top slice, or else in the middle.
  show(loaded, slice) {
    const count = (loaded.slices ?? loaded.scores).length;
    const view = { slices: [...Array(count).keys()], heat: [], outlines: [], top: [], ...loaded };
    this.view = view;
    const pictured = Boolean(view.pictures || view.pixels);
    const overlaid = !view.pixels || Boolean(view.box);
    $("message").textContent = "";
    $("viewer").classList.remove("empty");
    $("viewer").classList.toggle("scores-only", !pictured);
    $("viewer").classList.toggle("colour", Boolean(view.colour));
    $("stage").hidden = !pictured;
    $("picture").hidden = Boolean(view.pixels);
    $("pixels").hidden = !view.pixels;
    if (view.pixels) $("scene").style.setProperty("--aspect", view.pixels.aspect);
    $("frame").hidden = !overlaid;
    ["left", "top", "width", "height"].forEach((side, n) => {
      $("frame").style[side] = `${100 * (view.box ?? [0, 0, 1, 1])[n]}%`;
    });
    $("profile").hidden = $("steps").hidden = count < 2;
    $("top-panel").hidden = count < 2 || !view.top.length;
    $("heat-label").hidden = !overlaid || !view.heat.length;
    $("outline-label").hidden = !overlaid || !view.outlines.some((outline) => outline?.length);
    $("right-side").hidden = $("left-side").hidden = !view.oriented;
    $("no-sides").hidden = view.oriented || part !== "slice";
    $("low-end").textContent = view.oriented ? "Feet" : "First";
    $("high-end").textContent = view.oriented ? "Head" : "Last";
    $("top").replaceChildren(...view.top.map((index) => this.topButton(index)));
    $("chart").setAttribute("viewBox", `0 0 ${count} 1`);
    $("chart").setAttribute("aria-valuemax", count - 1);
    $("chart-caption").hidden = !view.scores;
    const heights = view.scores?.map((score) => Math.max(score, 0.015)) ?? [];
    $("bars").setAttribute("d", heights.map((height, index) => this.bar(index, 1, -height)).join(""));
    this.go(Number.isInteger(slice) ? this.indexOf(slice) : (view.top[0] ?? count >> 1));
  },

  bar(index, from, height) {
    const width = this.view.slices.length > 150 ? 1 : 0.84;
    return `M${index + (1 - width) / 2} ${from}v${height}h${width}V${from}z`;
  },

  nameOf(index) {
    return `${part[0].toUpperCase()}${part.slice(1)} ${this.view.slices[index] + firstNumber}`;
  },

  topButton(index) {
    const { pictures, heat, scores } = this.view;
    const onclick = () => this.go(index);
    const name = element("span", {}, this.nameOf(index));
    const button = element("button", { value: index, onclick }, name, element("b", {}, scores[index].toFixed(2)));
    if (pictures?.[index]) {
      const frame = element("div", {}, element("img", { src: pictures[index], alt: "" }));
      if (heat[index]) frame.append(element("img", { src: heat[index], alt: "", className: "heat" }));
      button.prepend(frame);
    }
    return button;
  },

  go(wanted) {
    const { view } = this;
    if (!view) return;
    const index = (this.index = clamp(wanted, 0, view.slices.length - 1));
    if (view.pixels) view.pixels.show(index);
    else if (view.pictures) $("picture").src = view.pictures[index];
    if (view.heat[index]) $("heat").src = view.heat[index];
    $("heat").hidden = !view.heat[index];
    $("outline").setAttribute("d", (view.outlines[index] ?? []).map((points) => `M${points.join(" ")}z`).join(""));
    const place = this.nameOf(index) + (view.count ? ` of ${view.count}` : "");
    const score = view.scores ? ` · score ${view.scores[index].toFixed(2)}` : "";
    const { top } = worklist.open.dataset;
    const isOverview = view.pictures?.length === 1 && part !== "slice";
    $("position").textContent = isOverview ? (top ? `Top ${part}s: ${top}` : "") : place + score;
    const source = [view.sources?.[index], firstNumber && !isOverview && `${this.slice} in the tables`].filter(Boolean);
    $("source").textContent = $("source").title = source.join(" · ");
    for (const end of ["x1", "x2"]) $("cursor").setAttribute(end, index + 0.5);
    $("chart").setAttribute("aria-valuenow", index);
    for (const button of $("top").children) button.setAttribute("aria-current", Number(button.value) === index);
    for (const listener of this.onSlice) listener();
  },

  step(by) {
    this.go(this.index + by);
  },
};

let wheeled = 0;
let dragged = 0;

function onWheel(event) {
  event.preventDefault();
  const distance = event.deltaMode ? Math.sign(event.deltaY) * WHEEL_STEP : event.deltaY;
  if (event.ctrlKey) return stage.zoomBy(Math.exp(-clamp(distance, -25, 25) / 100), event);
  wheeled += distance;
  if (Math.abs(wheeled) < WHEEL_STEP) return;
  // The browser joins the notches of a quick turn into one event.
  const notches = Math.max(1, Math.round(Math.abs(event.wheelDeltaY ?? 0) / 120));
  viewer.step(Math.sign(wheeled) * notches);
  wheeled = 0;
}

stage.tools.scroll = (_, down) => {
  dragged += down / DRAG_STEP;
  viewer.step(Math.trunc(dragged));
  dragged %= 1;
};

$("chart").onpointerdown = $("chart").onpointermove = (event) => {
  if (!event.buttons) return;
  const box = $("chart").getBoundingClientRect();
  $("chart").setPointerCapture(event.pointerId);
  viewer.go(Math.floor(((event.clientX - box.left) / box.width) * viewer.view.slices.length));
};
for (const id of ["stage", "chart"]) $(id).addEventListener("wheel", onWheel, { passive: false });
$("picture").onload = ({ target }) => {
  if (!target.hidden) $("scene").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
};

for (const [name, key] of [["heat", "h"], ["outline", "l"]]) {
  const box = $(`${name}-switch`);
  box.onchange = () => $("viewer").classList.toggle(`no-${name}`, !box.checked);
  keys[key] = () => box.click();
  // A reloaded page may come back with its controls as they were left.
  box.onchange();
}
keys.arrowright = keys.arrowdown = $("next-slice").onclick = () => viewer.step(1);
keys.arrowleft = keys.arrowup = $("previous-slice").onclick = () => viewer.step(-1);
keys.home = () => viewer.go(0);
keys.end = () => viewer.go(Infinity);
keys["?"] = $("help-button").onclick = () => $("help").showModal();
$("close-help").onclick = () => $("help").close();

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("help").open) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    return;
  }
  const action = keys[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action(event);
});
