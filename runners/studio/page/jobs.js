// One runner's jobs: a row of buttons for this tab's, and a panel for the chosen one.

import { byId, make } from "../review/dom.js";
import { get, posting, request } from "./api.js";
import { addMessages, button, capitalised, memory, reporting, setText, showCommand } from "./widgets.js";

const BUSY_POLL_MS = 300;
const RETRY_MS = 3000;

const isBusy = (job) => job.state === "queued" || job.state === "running";

export class Jobs {
  #kind;
  #hooks;
  #known = new Map(); // every tab's, by id
  #own;
  #buttons = new Map();
  #panel = null;
  #timer;
  #polls = 0;

  /** `hooks` has `title(job)`; `outcome(job)`, which makes the elements of a result; and
   * `changed(job)`, which is told what the panel shows, or null if it is closed. */
  constructor(kind, hooks) {
    [this.#kind, this.#hooks] = [kind, hooks];
    this.#own = memory.get(`${kind} jobs`) ?? [];
    addEventListener("focus", () => this.#poll());
  }

  async restore() {
    const shown = memory.get(`${this.#kind} shown`);
    await this.#poll();
    this.show(shown);
  }

  async start(body) {
    const job = await get(this.#kind, posting(body));
    this.#known.set(job.id, job);
    this.#own.push(job.id);
    this.show(job.id);
    byId(`${this.#kind}-job`).firstChild.scrollIntoView({ block: "nearest" });
    this.#poll();
  }

  /** With null, the panel closes. */
  show(id) {
    if (!this.#known.has(id)) id = null;
    const element = byId(`${this.#kind}-job`);
    if (id !== (this.#panel?.id ?? null)) {
      element.replaceChildren();
      this.#panel = id && new JobPanel(id, element, this.#hooks, () => this.#remove(id));
    }
    element.hidden = !id;
    this.#panel?.update(this.#known.get(id));
    memory.set(`${this.#kind} shown`, id);
    memory.set(`${this.#kind} jobs`, this.#own);
    this.#list();
    this.#hooks.changed(this.#known.get(id) ?? null);
  }

  async #remove(id) {
    await request(`jobs/${id}`, { method: "DELETE" }).catch(() => {}); // the poll tells what holds
    await this.#poll();
    byId(`${this.#kind}-view`).querySelector("button")?.focus({ preventScroll: true });
  }

  async #poll() {
    clearTimeout(this.#timer);
    const [poll, offline] = [(this.#polls += 1), byId("offline")];
    try {
      const jobs = (await get("jobs")).filter((job) => job.kind === this.#kind);
      if (poll !== this.#polls) return; // a later one is on its way
      setText(offline, "");
      this.#known = new Map(jobs.map((job) => [job.id, job]));
      this.#own = this.#own.filter((id) => this.#known.has(id));
      this.show(this.#panel?.id);
      const busy = this.#own.some((id) => isBusy(this.#known.get(id)));
      if (busy) this.#timer = setTimeout(() => this.#poll(), BUSY_POLL_MS);
    } catch (error) {
      setText(offline, error.message);
      if (poll === this.#polls) this.#timer = setTimeout(() => this.#poll(), RETRY_MS);
    }
  }

  /** Buttons are kept from one poll to the next, so that they keep the focus. */
  #list() {
    const row = byId(`${this.#kind}-jobs`);
    if (!row.firstChild) row.append("Results", button("", () => this.#adoptOthers()));
    for (const [id, element] of this.#buttons) if (!this.#own.includes(id)) element.remove();
    for (const id of this.#own) {
      const job = this.#known.get(id);
      if (!this.#buttons.has(id)) {
        this.#buttons.set(id, row.insertBefore(button("", () => this.show(id)), row.lastChild));
      }
      const [element, title] = [this.#buttons.get(id), this.#hooks.title(job)];
      setText(element, (job.state === "done" ? "" : `${capitalised(job.state)}: `) + title);
      Object.assign(element, { title, className: job.state, ariaPressed: id === this.#panel?.id });
    }
    const others = this.#known.size - this.#own.length;
    setText(row.lastChild, `Show ${others} from other tabs`);
    row.lastChild.hidden = !others;
    row.hidden = !this.#known.size;
  }

  #adoptOthers() {
    this.#own = [...this.#known.keys()];
    this.#poll();
  }
}

class JobPanel {
  #hooks;
  #element;
  #title = make("h3");
  #remove;
  #bar = make("progress", { ariaLabel: "Progress" });
  #status = make("p", { className: "status" });
  #waiting = make("div", { className: "screen" }, make("div", { className: "waiting" }, this.#bar, this.#status));
  #error = make("p", { className: "error", role: "alert" });
  #outcome = make("div", { className: "outcome" });
  #messages = make("ul", { className: "messages" });
  #command = make("div", { className: "command" });

  constructor(id, element, hooks, remove) {
    [this.id, this.#element, this.#hooks] = [id, element, hooks];
    this.#remove = button("", remove);
    delete element.dataset.state;
    element.append(
      make("div", { className: "top" }, this.#title, this.#remove),
      ...[this.#waiting, this.#error, this.#outcome, this.#command, this.#messages],
    );
  }

  update(job) {
    setText(this.#title, this.#hooks.title(job));
    setText(this.#remove, isBusy(job) ? "Cancel" : "Delete");
    showCommand(this.#command, job.command);
    this.#waiting.hidden = !isBusy(job);
    const { done, total } = job.progress ?? {};
    if (total) this.#bar.value = done / total;
    else this.#bar.removeAttribute("value");
    setText(this.#status, progressText(job));
    // A result shows its warnings itself, where they can't be missed.
    const said = job.messages.filter(({ level }) => job.state !== "done" || level === "note");
    if (this.#element.dataset.state !== job.state) {
      this.#element.dataset.state = job.state;
      this.#messages.replaceChildren();
      this.#error.textContent = job.error ?? "";
      if (job.state === "done") this.#showOutcome(job);
    }
    addMessages(this.#messages, said);
  }

  #showOutcome(job) {
    const warnings = make("ul", { className: "messages" });
    addMessages(warnings, job.messages.filter(({ level }) => level === "warning"));
    reporting(this.#error, async () => {
      this.#outcome.append(warnings, ...(await this.#hooks.outcome(job)));
    });
  }
}

function progressText({ state, progress }) {
  if (!progress) return state === "queued" ? "Waiting for another job…" : "Starting…";
  const { stage, done, total, seconds_left: left } = progress;
  const amount = total ? ` ${Math.floor((100 * done) / total)} %` : done ? ` ${done}` : "…";
  const time = left < 90 ? `${Math.ceil(left)} s` : `${Math.round(left / 60)} min`;
  return capitalised(stage) + amount + (left ? `, about ${time} left` : "");
}
