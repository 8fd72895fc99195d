// Parts that both runners use.

import { make } from "../review/dom.js";
import { inPageWords } from "./advice.js";
import { fileUrl, get, request, upload } from "./api.js";

/** What outlasts a reload. Each tab has its own. */
export const memory = {
  get: (key) => JSON.parse(sessionStorage.getItem(key)),
  set: (key, value) => sessionStorage.setItem(key, JSON.stringify(value ?? null)),
};

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function progressText({ stage, done, total, seconds_left: left }) {
  const amount = total ? ` ${Math.floor((100 * done) / total)} %` : done ? ` ${done}` : "…";
  const time = left < 90 ? `${Math.ceil(left)} s` : `${Math.round(left / 60)} min`;
  return capitalised(stage) + amount + (left ? `, about ${time} left` : "");
}

export function button(text, onclick, properties = {}) {
  return make("button", { type: "button", onclick, ...properties }, text);
}

/** Runs `work`, and shows its failure in `element`. */
export async function reporting(element, work) {
  element.textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") element.textContent = inPageWords(error.message);
  }
}

/** Shows a command with the files that it names, which `inputs` holds by role. With no command, it hides. */
export function showCommand(element, command, inputs = {}) {
  const files = Object.values(inputs);
  element.hidden = !command;
  if (!element.firstChild) {
    const copy = button("Copy", async () => {
      await navigator.clipboard.writeText(element.firstChild.textContent);
      copy.textContent = "Copied";
      setTimeout(() => (copy.textContent = "Copy"), 1500);
    });
    element.append(make("code", { title: "The command that does the same" }), copy, make("p", { className: "hint" }));
  }
  const shown = [command, ...files.map(({ id }) => id)].join();
  if (!command || element.dataset.shown === shown) return;
  element.dataset.shown = shown;
  const words = command.split(" ").flatMap((word) => [" ", make("span", {}, word)]);
  element.firstChild.replaceChildren(...words.slice(1));
  const links = files.flatMap((file) => [" ", make("a", { href: fileUrl(file), download: file.name }, file.name)]);
  element.lastChild.replaceChildren("To run it, save", ...links);
}

/** Wraps a button's handler so that the second click of a double click does nothing. */
export const singleClick = (handle) => (event) => (event.detail > 1 ? event.preventDefault() : handle(event));

/** Leaves equal text alone, so that it stays selected and is not read out again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Adds each message that is new to the list for its level. */
export function addMessages(messages, lists) {
  for (const { level, text: original } of messages) {
    const [text, list] = [inPageWords(original), lists[level]];
    if ([...list.children].some((item) => item.textContent === text)) continue;
    list.append(make("li", { className: level }, text));
  }
}

/** Has a form keep its values over a reload. */
export function remember(form) {
  const property = (field) => (field.type === "checkbox" ? "checked" : "value");
  for (const field of [...form.elements].filter(({ name }) => name)) {
    const key = `${form.id} ${field.name}`;
    field[property(field)] = memory.get(key) ?? field[property(field)];
    field.addEventListener("change", () => memory.set(key, field[property(field)]));
  }
}

/** A place to drop or choose a file, or take the sample.
 *
 * `accept(file, { restored })` gets each stored file, and may refuse it by throwing. The file before
 * it then stays. `restored` says that it was chosen before a reload.
 */
export class DropZone {
  element;
  #file = null;
  #accept;
  #latest = new AbortController();
  #name = make("p", { className: "name", role: "status" });
  #error = make("p", { className: "error", role: "alert" });
  #picture = make("img", { alt: "", hidden: true });

  constructor(element, accept) {
    [this.element, this.#accept] = [element, accept];
    const input = make("input", { type: "file", hidden: true });
    const sample = () => get(`samples/${element.dataset.sample}`, { method: "POST" });
    const actions = make("div", { className: "actions" }, button("Choose a file", () => input.click()));
    const useSample = singleClick(() => this.#take("Fetching the sample…", sample));
    if (element.dataset.sample) actions.append(button("Use the sample", useSample));
    this.#picture.onload = this.#picture.onerror = ({ type }) => (this.#picture.hidden = type === "error");
    element.append(make("div", { className: "zone" }, this.#picture, this.#name, actions), input, this.#error);
    input.addEventListener("change", () => {
      this.upload(input.files[0]);
      input.value = "";
    });
    this.#name.textContent = element.dataset.hint;
  }

  /** Takes a file that the studio holds already. */
  choose(file, how) {
    return this.#take(file.name, () => file, how);
  }

  upload(file) {
    if (file) this.#take(`Reading ${file.name}…`, (signal) => upload(file, signal));
  }

  /** Takes up the file from before a reload, if the studio still holds it. */
  async restore() {
    const file = memory.get(this.element.id);
    const held = file && (await request(`files/${file.id}`).catch(() => null));
    if (!held) return;
    held.body.cancel();
    await this.choose(file, { restored: true });
  }

  drop({ files, items }) {
    if (files.length > 1 || items[0]?.webkitGetAsEntry()?.isDirectory) {
      this.#error.textContent = "Drop one file, not several or a folder. A DICOM series goes in a zip.";
    } else this.upload(files[0]);
  }

  async #take(doing, store, how = {}) {
    this.#latest.abort();
    const { signal } = (this.#latest = new AbortController());
    [this.#name.textContent, this.element.ariaBusy] = [doing, "true"];
    await reporting(this.#error, async () => {
      const file = await store(signal);
      signal.throwIfAborted();
      await this.#accept(file, { ...how, signal });
      memory.set(this.element.id, (this.#file = file));
      if ("pictured" in this.element.dataset) this.#picture.src = `${fileUrl(file)}/picture`;
    });
    if (signal.aborted) return;
    this.#name.textContent = this.#name.title = this.#file?.name ?? this.element.dataset.hint;
    this.element.ariaBusy = "false";
  }
}
