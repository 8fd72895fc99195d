// What stands behind the people of a still: what was there, a colour, a picture or nothing.

import { byId, make } from "../review/dom.js";
import { request } from "./api.js";
import { DropZone, remember } from "./widgets.js";

const CHECK_SIDE = 16;

export class Background {
  zone = new DropZone(byId("backdrop"), (file, how) => this.#take(file, how));
  #form = byId("background-options");
  #picture = null;
  #changed;

  constructor(changed) {
    this.#changed = changed;
    remember(this.#form);
    this.#form.addEventListener("change", () => this.#update());
  }

  /** Only a still can get another background. */
  set offered(offered) {
    this.#form.hidden = !offered;
    this.#show();
  }

  /** This is "colour", "picture", "none", or "" for the portrait's own. */
  get kind() {
    return this.#form.hidden ? "" : this.#form.elements.background.value;
  }

  get awaitsPicture() {
    return this.kind === "picture" && !this.#picture;
  }

  /** Returns the body of a request with this background. */
  addedTo(body) {
    if (this.kind === "picture") return { ...body, background: this.#picture?.id };
    const background = this.kind === "colour" ? this.#form.elements.colour.value : this.kind;
    return background ? { ...body, options: { ...body.options, background } } : body;
  }

  async #take(file, { signal }) {
    await request(`files/${file.id}/picture`, { signal }); // This refuses what is no picture.
    this.#picture = file;
    this.#update();
  }

  #update() {
    this.#show();
    this.#changed();
  }

  #show() {
    this.#form.elements.colour.hidden = this.kind !== "colour";
    this.zone.element.hidden = this.kind !== "picture";
    // MP4 holds no transparency, so the studio then writes WebM unless it is told otherwise.
    const [usual, webm] = byId("animate-options").elements.format.options;
    webm.hidden = this.kind === "none";
    usual.text = webm.hidden ? "WebM" : "MP4";
    if (webm.hidden && webm.selected) usual.selected = true;
  }
}

/** Fills a canvas with the checks that stand for transparency. */
export function drawChecks(context) {
  const tile = make("canvas", { width: 2 * CHECK_SIDE, height: 2 * CHECK_SIDE }).getContext("2d");
  for (const [x, y] of [[0, 0], [0, 1], [1, 0], [1, 1]]) {
    tile.fillStyle = x === y ? "#999" : "#666";
    tile.fillRect(x * CHECK_SIDE, y * CHECK_SIDE, CHECK_SIDE, CHECK_SIDE);
  }
  context.fillStyle = context.createPattern(tile.canvas, "repeat");
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
}
