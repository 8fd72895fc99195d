// The panel that shows one job: its progress, and then its result or its error.

import { make } from "../review/dom.js";
import { inPageWords } from "./advice.js";
import { addMessages, button, progressText, reporting, setText, showCommand } from "./widgets.js";

export const isBusy = (job) => job.state === "queued" || job.state === "running";

export class JobPanel {
  #hooks;
  #element;
  #title = make("h3");
  #time = make("time", { className: "hint" });
  #remove;
  #bar = make("progress", { ariaLabel: "Progress" });
  #status = make("p", { className: "status" });
  #waiting = make("div", { className: "screen" }, make("div", { className: "waiting" }, this.#bar, this.#status));
  #error = make("p", { className: "error", role: "alert" });
  #warnings = make("ul", { className: "messages" });
  #outcome = make("div", { className: "outcome" });
  #command = make("div", { className: "command" });
  #notes = make("ul", { className: "messages" });

  /** `hooks` has `title(job)`, `outcome(job)`, `close()` and `remove()`. */
  constructor(id, element, hooks) {
    [this.id, this.#element, this.#hooks] = [id, element, hooks];
    this.#remove = button("", hooks.remove);
    delete element.dataset.state;
    element.append(
      make("div", { className: "top" }, this.#title, this.#time, this.#remove, button("Close", hooks.close)),
      ...[this.#error, this.#warnings, this.#waiting, this.#outcome, this.#command, this.#notes],
    );
  }

  update(job) {
    setText(this.#title, this.#hooks.title(job));
    setText(this.#time, new Date(job.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
    setText(this.#remove, isBusy(job) ? "Cancel" : "Delete");
    showCommand(this.#command, job.command, job.inputs);
    this.#waiting.hidden = !isBusy(job);
    const { done, total } = job.progress ?? {};
    if (total) this.#bar.value = done / total;
    else this.#bar.removeAttribute("value");
    const idle = job.state === "queued" ? "Waiting for another job…" : "Starting…";
    setText(this.#status, job.progress ? progressText(job.progress) : idle);
    addMessages(job.messages, { warning: this.#warnings, note: this.#notes });
    if (this.#element.dataset.state === job.state) return;
    this.#element.dataset.state = job.state;
    this.#error.textContent = inPageWords(job.error ?? "");
    if (job.state === "done") {
      reporting(this.#error, async () => this.#outcome.append(...(await this.#hooks.outcome(job))));
    }
  }
}
