// Three planes of a scan with labels drawn over them. It imports nothing and styles itself.
//
//   const viewer = new Viewer(element);
//   viewer.show(planes, labels);
//
// `planes` is a list of
//   { name, count, width, height,  // of its slices, in square pixels
//     sides,                       // the letters at left, right, top and bottom, such as "RLAP"
//     load(level),                 // gives { grey, labels }, or a promise of that
//     richest(label) }             // gives the level that has most of a label, if any
// where `grey` is anything that a canvas can draw, and `labels` has a number for each pixel.
// `labels` of `show` maps those numbers to { name, colour }, with colours as "#rrggbb".
//
// The levels and the `look` last from one `show` to the next. A page can style each plane as
// `::part(plane)`, and the active one as `::part(active)`.

export const OVERLAYS = ["fill", "outline", "none"];

const MOST_ZOOM = 8;
const FILL_ALPHA = 0.35;
const HIGHLIGHT_ALPHA = 0.6;
const FAINT_ALPHA = 0.25; // of the other labels, while one is highlighted
const WHEEL_STEP = 40; // touch pads send many small moves

const STYLE = `
  :host { display: flex; gap: 4px; min-height: 0; color: #e4e6ea; font: 12px system-ui, sans-serif }
  figure { flex: 1; min-width: 0; margin: 0; display: flex; flex-direction: column;
    background: #000; border: 1px solid #333a45 }
  figure[part~="active"] { border-color: #8ab8ff }
  div { position: relative; flex: 1; min-height: 0 }
  canvas { position: absolute; width: 100%; height: 100%; cursor: crosshair }
  b { position: absolute; padding: 2px 5px; color: #ffe650; background: #000a; font-size: 14px;
    pointer-events: none }
  b:nth-of-type(1) { left: 0; top: 48% } b:nth-of-type(2) { right: 0; top: 48% }
  b:nth-of-type(3) { top: 0; left: 48% } b:nth-of-type(4) { bottom: 0; left: 48% }
  figcaption { display: flex; gap: 8px; padding: 2px 6px; white-space: nowrap; background: #1e2128 }
  input { flex: 1; min-width: 0; margin: 0 }
  output { position: absolute; left: 0; bottom: 22px; background: #000c; pointer-events: none }
`;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewer {
  #root;
  #panes = [];
  look = {
    labels: new Map(),
    overlay: OVERLAYS[0],
    zoom: 1, // at which the whole slice fits
    active: 0, // the plane last pointed at
    highlight: null,
  };

  constructor(element) {
    this.#root = element.attachShadow({ mode: "open" });
    this.#root.adoptedStyleSheets = [new CSSStyleSheet()]; // a page may forbid <style>
    this.#root.adoptedStyleSheets[0].replaceSync(STYLE);
    new ResizeObserver(() => this.change({})).observe(element);
  }

  /** Resolves once every plane is drawn. With no planes, the viewer goes blank. */
  show(planes, labels = new Map()) {
    while (this.#panes.length < planes.length) {
      this.#panes.push(new Pane(this, this.#panes.length));
      this.#root.append(this.#panes.at(-1).element);
    }
    const shown = this.#panes.map((pane, index) => pane.show(planes[index]));
    this.change({ labels });
    return Promise.all(shown);
  }

  /** Sets some entries of `look`. */
  change(changes) {
    Object.assign(this.look, changes);
    this.look.zoom = clamp(this.look.zoom, 1, MOST_ZOOM);
    for (const pane of this.#panes) pane.draw();
  }

  zoomBy(factor) {
    this.change({ zoom: this.look.zoom * factor });
  }

  /** Makes one label stand out, goes to its slices, and centres the zoom on it; null for none. */
  highlight(label) {
    this.change({ highlight: label });
    if (label !== null) for (const pane of this.#panes) pane.moveTo(pane.plane?.richest(label) ?? pane.level);
  }

  /** Moves the active plane by some slices. */
  step(slices) {
    const pane = this.#panes[this.look.active];
    pane?.moveTo(pane.level + slices);
  }
}

class Pane {
  element = document.createElement("figure");
  level = null;
  plane;
  #look;
  #index;
  #slice;
  #centre = [0.5, 0.5]; // what is in the middle of the canvas, as shares of the slice
  #loads = 0;
  #wheel = 0;

  constructor(viewer, index) {
    [this.#look, this.#index] = [viewer.look, index];
    this.element.innerHTML = `<div><canvas></canvas><b></b><b></b><b></b><b></b><output></output></div>
      <figcaption><span></span><input type="range" min="0" tabindex="-1"></figcaption>`;
    const [canvas, slider] = [this.#part("canvas"), this.#part("input")];
    this.element.addEventListener("pointermove", () => index !== viewer.look.active && viewer.change({ active: index }));
    slider.addEventListener("input", () => this.moveTo(Number(slider.value)));
    slider.addEventListener("change", () => slider.blur());
    canvas.addEventListener("wheel", (event) => this.#onWheel(event, viewer), { passive: false });
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => this.#onPointer(event));
    canvas.addEventListener("pointerleave", () => (this.#part("output").textContent = ""));
  }

  async show(plane) {
    [this.plane, this.#slice] = [plane, undefined];
    this.#part("output").textContent = "";
    this.#loads += 1;
    if (!plane) return;
    this.element.querySelectorAll("b").forEach((b, side) => (b.textContent = plane.sides[side]));
    Object.assign(this.#part("input"), { max: plane.count - 1, ariaLabel: `${plane.name} slice` });
    await this.moveTo(this.level ?? Math.floor(plane.count / 2));
  }

  async moveTo(level) {
    const plane = this.plane;
    this.level = plane ? clamp(level, 0, plane.count - 1) : level;
    if (!plane) return;
    const load = (this.#loads += 1);
    const slice = await plane.load(this.level);
    if (load !== this.#loads) return; // a later one is on its way
    this.#slice = slice;
    this.#part("input").value = this.level;
    this.#part("span").textContent = `${plane.name} ${this.level + 1}/${plane.count}`;
    this.#centreOnHighlight();
    this.draw();
  }

  #centreOnHighlight() {
    if (this.#look.highlight === null) return;
    const { width, height } = this.plane;
    let [count, x, y] = [0, 0, 0];
    this.#slice.labels.forEach((label, at) => {
      if (label !== this.#look.highlight) return;
      [count, x, y] = [count + 1, x + (at % width), y + Math.floor(at / width)];
    });
    if (count) this.#centre = [x / count / width, y / count / height];
  }

  draw() {
    const canvas = this.#part("canvas");
    this.element.part = this.#index === this.#look.active ? "plane active" : "plane";
    canvas.style.touchAction = this.#look.zoom > 1 ? "none" : "pan-y"; // else a finger scrolls
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!this.#slice || !canvas.width || !canvas.height) return;
    const context = canvas.getContext("2d");
    const { scale, left, top } = this.#placement();
    const pixel = scale * devicePixelRatio;
    context.setTransform(pixel, 0, 0, pixel, left * devicePixelRatio, top * devicePixelRatio);
    context.drawImage(this.#slice.grey, 0, 0, this.plane.width, this.plane.height);
    if (this.#look.overlay === "none") return;
    const filled = this.#look.overlay === "fill";
    const line = Math.min(0.5, 1.4 / scale);
    for (const [label, path] of trace(this.#slice.labels, this.plane, filled ? 0 : line)) {
      const chosen = label === this.#look.highlight;
      const fill = chosen ? HIGHLIGHT_ALPHA : FILL_ALPHA;
      context.globalAlpha = (filled ? fill : 1) * (chosen || this.#look.highlight === null ? 1 : FAINT_ALPHA);
      context.fillStyle = this.#look.labels.get(label)?.colour ?? "#f0f";
      context.fill(path);
    }
  }

  /** CSS pixels for each of the slice's, and where its corner is. It can't leave the canvas. */
  #placement() {
    const { clientWidth, clientHeight } = this.#part("canvas");
    const { width, height } = this.plane;
    const scale = Math.min(clientWidth / width, clientHeight / height) * this.#look.zoom;
    const [left, top] = [
      [clientWidth, width * scale],
      [clientHeight, height * scale],
    ].map(([room, size], axis) =>
      size <= room
        ? (room - size) / 2
        : clamp(room / 2 - this.#centre[axis] * size, room - size, 0),
    );
    return { scale, left, top };
  }

  #onWheel(event, viewer) {
    event.preventDefault();
    if (event.ctrlKey) return viewer.zoomBy(Math.exp(-clamp(event.deltaY, -25, 25) / 100));
    this.#wheel += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_STEP : event.deltaY;
    if (Math.abs(this.#wheel) < WHEEL_STEP) return;
    this.moveTo(this.level - Math.sign(this.#wheel));
    this.#wheel = 0;
  }

  #onPointer(event) {
    if (!this.#slice) return;
    const { width, height } = this.plane;
    const { scale, left, top } = this.#placement();
    if (event.buttons) {
      const { clientWidth, clientHeight } = this.#part("canvas");
      this.#centre = [
        (clientWidth / 2 - left - event.movementX) / scale / width,
        (clientHeight / 2 - top - event.movementY) / scale / height,
      ];
      return this.draw();
    }
    const [x, y] = [event.offsetX - left, event.offsetY - top].map((at) => Math.floor(at / scale));
    const label = x >= 0 && x < width ? this.#slice.labels[y * width + x] : 0;
    this.#part("output").textContent = this.#look.labels.get(label)?.name ?? "";
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}

/** A path for each label: its area, or a line of that width just inside its border. */
function trace(labels, { width, height }, line) {
  const paths = new Map();
  for (let y = 0; y < height; y++) {
    for (let x = 0, end; x < width; x = end) {
      const row = y * width;
      const label = labels[row + x];
      for (end = x + 1; end < width && labels[row + end] === label; ) end++;
      if (!label) continue;
      const path = paths.get(label) ?? paths.set(label, new Path2D()).get(label);
      if (!line) {
        path.rect(x, y, end - x, 1);
        continue;
      }
      path.rect(x, y, line, 1);
      path.rect(end - line, y, line, 1);
      for (let at = x; at < end; at++) {
        if (labels[row - width + at] !== label) path.rect(at, y, 1, line);
        if (labels[row + width + at] !== label) path.rect(at, y + 1 - line, 1, line);
      }
    }
  }
  return paths;
}
