// A list that makes elements only for the rows in view, so that its length costs nothing.

import { make } from "./dom.js";

const ROW_PX = 28;

export class List {
  #view;
  #rows = make("div");
  #items = [];
  #makeRow;

  constructor(view, makeRow) {
    [this.#view, this.#makeRow] = [view, makeRow];
    view.append(this.#rows);
    view.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(view);
  }

  set items(items) {
    this.#items = items;
    this.#rows.style.height = `${items.length * ROW_PX}px`;
    this.draw();
  }

  reveal(item) {
    const top = Math.max(this.#items.indexOf(item), 0) * ROW_PX;
    const view = this.#view;
    view.scrollTop = Math.min(Math.max(view.scrollTop, top + ROW_PX - view.clientHeight), top);
    this.draw();
  }

  draw() {
    const first = Math.floor(this.#view.scrollTop / ROW_PX);
    const shown = this.#items.slice(first, first + this.#view.clientHeight / ROW_PX + 2);
    const rows = shown.map((item, index) => {
      const row = this.#makeRow(item);
      Object.assign(row.style, { top: `${(first + index) * ROW_PX}px`, height: `${ROW_PX}px` });
      return row;
    });
    this.#rows.replaceChildren(...rows);
  }
}
