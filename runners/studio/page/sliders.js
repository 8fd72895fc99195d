// A slider for each hand control.

import { make } from "../review/dom.js";
import { studio } from "./api.js";
import { capitalised, memory } from "./widgets.js";

const MOST_DEGREES = 30; // engines do well up to about here, and small turns need the room
const UNTOUCHED_AT = { eyes: 0.35, lips: 0 }; // these stay as the portrait has them until moved

export class Sliders {
  /** Those that are not at rest. */
  values = memory.get("controls") ?? {};
  #redraws = [];
  #changed;

  constructor(element, changed) {
    this.#changed = changed;
    element.append(...studio.controls.map((control) => this.#row(control)));
    this.#redraws.forEach((redraw) => redraw());
  }

  reset() {
    this.#set({});
  }

  #set(values) {
    memory.set("controls", (this.values = values));
    this.#redraws.forEach((redraw) => redraw());
    this.#changed();
  }

  #row({ name, help, least, most, default: rest }) {
    const angle = most > 1;
    const range = angle ? { min: -MOST_DEGREES, max: MOST_DEGREES } : { min: least, max: most };
    const title = capitalised(name.replace("_", " "));
    const input = make("input", { type: "range", ...range, step: angle ? 1 : 0.01, ariaLabel: title });
    const shown = make("span", { ariaHidden: "true" });
    const set = (value) => {
      const values = { ...this.values, [name]: value };
      if (value === rest) delete values[name];
      this.#set(values);
    };
    input.addEventListener("input", () => set(input.valueAsNumber));
    input.addEventListener("dblclick", () => set(rest));
    input.addEventListener("keydown", ({ key }) => ["Delete", "Backspace"].includes(key) && set(rest));
    this.#redraws.push(() => {
      const value = this.values[name] ?? rest;
      input.value = value ?? UNTOUCHED_AT[name];
      shown.textContent = value === null ? "as is" : angle ? `${value}°` : value.toFixed(2);
      input.ariaValueText = shown.textContent;
      // The track is filled between the rest position and the thumb.
      const ends = [rest ?? UNTOUCHED_AT[name], input.valueAsNumber].sort((a, b) => a - b);
      const [from, to] = ends.map((end) => (end - range.min) / (range.max - range.min));
      input.style.setProperty("--from", from);
      input.style.setProperty("--to", to);
    });
    return make("label", { title: `${help} A double click or Delete resets it.` }, title, input, shown);
  }
}
