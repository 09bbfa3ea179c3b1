// A scan's source pixels: fetched a slice at a time, nearest first, and drawn through a window.

const MOST_BYTES = 400e6;
const FETCHES_AT_ONCE = 3;
const windowButtons = [...$("windows").children];

// The reader's window stays from scan to scan, for all sources that can show it.
let chosenWindow = null;

class SourcePixels {
  // `header` is `Source.header`, and `fetchSlice` gives a slice's bytes.
  constructor(header, fetchSlice, onFailure) {
    Object.assign(this, header, { fetchSlice, onFailure, slices: new Map(), asked: new Set(), index: 0 });
    this.Values = header.dtype === "int16" ? Int16Array : Float32Array;
    this.reach = Math.floor(MOST_BYTES / (this.rows * this.columns * this.Values.BYTES_PER_ELEMENT) / 2);
    this.image = new ImageData(this.columns, this.rows);
    this.hasWholeRange = header.unit === "HU" && !header.clipped;
    if (this.hasWholeRange && chosenWindow) this.window = chosenWindow;
  }

  async load(index) {
    this.asked.add(index);
    try {
      const bytes = await this.fetchSlice(index);
      // An 8-bit picture comes as indices into `levels`, which is a quarter of the bytes.
      const isIndexed = bytes.byteLength === this.rows * this.columns;
      this.slices.set(index, isIndexed ? new Uint8Array(bytes) : new this.Values(bytes));
    } finally {
      this.asked.delete(index);
    }
  }

  show(index) {
    this.index = index;
    this.draw();
    for (const held of this.slices.keys()) if (Math.abs(held - index) > this.reach) this.slices.delete(held);
    this.fetchMore();
  }

  get isShown() {
    return viewer.view?.pixels === this;
  }

  fetchMore() {
    for (let distance = 0; distance <= Math.min(this.reach, this.count); distance++) {
      for (const index of [this.index + distance, this.index - distance]) {
        if (this.asked.size >= FETCHES_AT_ONCE && distance) return;
        if (index < 0 || index >= this.count || this.slices.has(index) || this.asked.has(index)) continue;
        this.load(index).then(() => {
          if (!this.isShown) return;
          if (index === this.index) this.draw();
          this.fetchMore();
        }, this.onFailure);
      }
    }
  }

  setWindow(level, width) {
    this.window = [level, Math.max(width, this.unit === "HU" ? 1 : 1e-3)];
    if (this.hasWholeRange) chosenWindow = this.window;
    this.draw();
  }

  draw() {
    const canvas = $("pixels");
    const values = this.slices.get(this.index);
    const [level, width] = this.window;
    // Until a slice has come, the one before it must not pass for it.
    $("stage").classList.toggle("waiting", !values);
    $("window-values").textContent = `Level ${rounded(level)} · width ${rounded(width)}`;
    for (const button of windowButtons) button.setAttribute("aria-pressed", button.value === `${level}/${width}`);
    showValue();
    if (!values) return;
    if (canvas.width !== this.columns || canvas.height !== this.rows) {
      Object.assign(canvas, { width: this.columns, height: this.rows });
    }
    const [low, gain] = [level - width / 2, 255 / width];
    const colours = new Uint32Array(this.image.data.buffer);
    if (values instanceof Uint8Array) {
      const palette = Uint32Array.from(this.levels, (value) => colourOf((value - low) * gain));
      for (let n = 0; n < values.length; n++) colours[n] = palette[values[n]];
    } else {
      for (let n = 0; n < values.length; n++) colours[n] = colourOf((values[n] - low) * gain);
    }
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    canvas.dataset.slice = this.index;
  }

  describe([across, down]) {
    const [column, row] = [Math.floor(across * this.columns), Math.floor(down * this.rows)];
    const isInside = column >= 0 && column < this.columns && row >= 0 && row < this.rows;
    const values = this.slices.get(this.index);
    if (!isInside || !values) return "";
    const stored = values[row * this.columns + column];
    const value = values instanceof Uint8Array ? this.levels[stored] : stored;
    // A windowed picture says only that a value lies beyond its window.
    const [low, high] = this.clipped ?? [-Infinity, Infinity];
    const bound = value <= low ? "≤ " : value >= high ? "≥ " : "";
    const text = this.unit ? `${bound}${rounded(value)} ${this.unit}` : `Value ${rounded(value)}`;
    return `${text} · row ${row}, column ${column}`;
  }
}

const colourOf = (grey) => 0xff000000 | ((grey < 0 ? 0 : grey > 255 ? 255 : (grey + 0.5) | 0) * 0x010101);
const rounded = (value) => Number(value.toFixed(2));
let pointer = null;

function showValue() {
  $("value").textContent = (pointer && viewer.view?.pixels?.describe(stage.placeOf(pointer))) || "";
}

for (const type of ["pointerdown", "pointermove", "pointerleave", "wheel"]) {
  $("stage").addEventListener(type, (event) => {
    // A finger leaves when it lifts, which is when its value can first be seen.
    if (type !== "pointerleave") pointer = event;
    else if (event.pointerType === "mouse") pointer = null;
    showValue();
  });
}

stage.tools.window = (right, down) => {
  const pixels = viewer.view?.pixels;
  if (!pixels) return stage.move(right, down);
  const [level, width] = pixels.window;
  const wholeNumbers = pixels.unit === "HU" || pixels.dtype === "int16";
  const step = wholeNumbers ? Math.max(1, Math.round(width / 300)) : width / 300;
  pixels.setWindow(level + Math.round(down) * step, width + Math.round(right) * step);
};

for (const button of windowButtons) {
  button.onclick = () => viewer.view?.pixels?.setWindow(...button.value.split("/").map(Number));
  keys[button.dataset.key] = () => button.click();
}

function chooseTool(tool) {
  stage.tool = tool;
  for (const button of $("drag-tools").children) button.setAttribute("aria-pressed", button.value === tool);
}

for (const button of $("drag-tools").children) button.onclick = () => chooseTool(button.value);
chooseTool(stage.tool === "scroll" ? "scroll" : "window");

viewer.onSlice.push(() => {
  const { pixels } = viewer.view;
  for (const button of windowButtons) button.disabled = pixels?.unit !== "HU";
  if (pixels) return;
  $("stage").classList.remove("waiting");
  $("window-values").textContent = viewer.view.pictures ? "Stored picture" : "";
  showValue();
});
