// One runner's jobs: a row of buttons for all that the studio holds, and a panel for the chosen one.

import { byId } from "../review/dom.js";
import { get, posting, request } from "./api.js";
import { isBusy, JobPanel } from "./panel.js";
import { deleteWithUndo, isDoomed, showStorage } from "./storage.js";
import { button, capitalised, memory, setText } from "./widgets.js";

const BUSY_POLL_MS = 300;
const RETRY_MS = 3000;

export class Jobs {
  #view;
  #hooks;
  #known = new Map(); // by id, the oldest first
  #buttons = new Map();
  #panel = null;
  #polls = 0;
  #starting = false;

  /** `hooks` has `kinds`, those of the jobs to list; `title(job)`; `outcome(job)`, which makes the
   * elements of a result; and `changed(job)`, which is told what the panel shows, or null. */
  constructor(view, hooks) {
    [this.#view, this.#hooks] = [view, hooks];
    addEventListener("focus", () => this.reload());
  }

  async restore() {
    const shown = memory.get(`${this.#view} shown`);
    await this.reload();
    this.show(shown);
  }

  /** A second call while the first is on its way, as from a double click, does nothing. */
  async start(body) {
    if (this.#starting) return;
    this.#starting = true;
    const job = await get(this.#view, posting(body)).finally(() => (this.#starting = false));
    this.#known.set(job.id, job);
    this.show(job.id);
    byId(`${this.#view}-job`).firstChild.scrollIntoView({ block: "nearest" });
    this.reload();
  }

  /** With null, the panel closes. */
  show(id) {
    const job = this.#known.get(id);
    const shown = job && !isDoomed(job) ? job : null;
    const element = byId(`${this.#view}-job`);
    if (shown?.id !== this.#panel?.id) {
      element.replaceChildren();
      const actions = { close: () => this.#close(), remove: () => this.#remove(this.#known.get(id)) };
      this.#panel = shown && new JobPanel(id, element, { ...this.#hooks, ...actions });
    }
    element.hidden = !shown;
    this.#panel?.update(shown);
    memory.set(`${this.#view} shown`, shown?.id);
    this.#list();
    this.#hooks.changed(shown);
  }

  async reload() {
    const poll = (this.#polls += 1);
    try {
      const [jobs] = await Promise.all([get("jobs"), showStorage()]);
      if (poll !== this.#polls) return; // a later one is on its way
      setText(byId("offline"), "");
      this.#known = new Map(jobs.filter((job) => this.#hooks.kinds.includes(job.kind)).map((job) => [job.id, job]));
      this.#follow(poll);
    } catch (error) {
      setText(byId("offline"), error.message);
      setTimeout(() => poll === this.#polls && this.reload(), RETRY_MS);
    }
  }

  /** Until a job ends, asks only for those that are busy, since the list of all results may be long. */
  async #follow(poll) {
    this.show(this.#panel?.id);
    const busy = [...this.#known.values()].filter(isBusy);
    if (!busy.length) return;
    await new Promise((resolve) => setTimeout(resolve, BUSY_POLL_MS));
    const jobs = await Promise.all(busy.map(({ id }) => get(`jobs/${id}`))).catch(() => null);
    if (poll !== this.#polls) return;
    if (!jobs?.every(isBusy)) return this.reload();
    for (const job of jobs) this.#known.set(job.id, job);
    this.#follow(poll);
  }

  #close() {
    const opener = this.#buttons.get(this.#panel.id);
    this.show(null);
    opener.focus({ preventScroll: true });
  }

  async #remove(job) {
    if (job.state === "done") {
      deleteWithUndo(job, this.#hooks.title(job), (undone) => (undone ? this.show(job.id) : this.reload()));
      return this.show(null);
    }
    await request(`jobs/${job.id}`, { method: "DELETE" }).catch(() => {}); // the list tells what holds
    await this.reload();
    byId(`${this.#view}-view`).querySelector("button")?.focus({ preventScroll: true });
  }

  /** The newest comes first. Buttons are kept from one poll to the next, so that they keep the focus. */
  #list() {
    const row = byId(`${this.#view}-jobs`);
    if (!row.firstChild) row.append("Results");
    for (const [id, element] of this.#buttons) element.hidden = !this.#known.has(id);
    for (const [id, job] of this.#known) {
      if (!this.#buttons.has(id)) {
        this.#buttons.set(id, button("", () => this.show(id)));
        row.firstChild.after(this.#buttons.get(id));
      }
      const [element, title] = [this.#buttons.get(id), this.#hooks.title(job)];
      setText(element, (job.state === "done" ? "" : `${capitalised(job.state)}: `) + title);
      element.title = `${title}, ${new Date(job.created).toLocaleString()}`;
      Object.assign(element, { className: job.state, ariaPressed: id === this.#panel?.id, hidden: isDoomed(job) });
    }
    row.hidden = !row.querySelector("button:not([hidden])");
  }
}
