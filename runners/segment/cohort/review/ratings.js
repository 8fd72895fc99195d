// A reviewer's ratings and notes. A rating is of the labels that were shown when it was given.

const VERSION = 1;
const RETRY_MS = 2000;
const OPENING_MS = 150;
const COLUMNS = ["scan", "model", "rating", "note", "rated_at", "status", "labels", "noted_at", "rated_labels"];

/**
 * A subclass keeps the ratings: its `entry(scan)` gives { rating, of, time, note, noted }, and its
 * `change(scan, changes)` saves some of those. It calls `onChange` when another tab has changed
 * something, and `onChange(true)` when it has first read ratings that the page did not come with.
 */
class Ratings {
  trouble = ""; // why something is not saved

  constructor(cohort, onChange) {
    Object.assign(this, { cohort, onChange });
  }

  /** Gives { rating, note, time, noted }. A rating of other labels than today's is `outdated`. */
  get(scan) {
    const { rating = "", note = "", time = "", noted = "", of } = this.entry(scan);
    if (of === scan.stamp) return { rating, note, time, noted };
    return { rating: "", note, time: "", noted, outdated: rating };
  }

  rate(scan, rating) {
    this.change(scan, { rating, of: scan.stamp, time: new Date().toISOString() });
  }

  annotate(scan, note) {
    this.change(scan, { note, noted: new Date().toISOString() });
  }

  /** Makes a CSV file with every scan, rated or not, as ratings.py reads it. */
  csv(scans) {
    const rows = scans.map((scan) => {
      const { rating, note, time, noted } = this.get(scan);
      // The letter keeps a spreadsheet from taking the stamp for a number.
      return [scan.name, scan.model, rating, note, time, scan.status, scan.labels, noted, `v${scan.stamp}`];
    });
    const text = [COLUMNS, ...rows].map((row) => row.map(cell).join(",") + "\n").join("");
    return /\P{ASCII}/u.test(text) ? `\ufeff${text}` : text; // Excel needs the mark
  }
}

/** Text that a spreadsheet would run as a formula gets an apostrophe in front. */
function cell(text) {
  const safe = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/** For a page opened from disk: the folder's ratings, and over them this browser's later ones. */
export class BrowserRatings extends Ratings {
  #isOpen = false;
  #known = new Map();

  constructor(cohort, onChange) {
    super(cohort, onChange);
    // If a page on disk opens its storage while it loads, Chromium at times loses all that it stores.
    addEventListener("load", () => setTimeout(() => this.#open(), OPENING_MS));
  }

  #open() {
    if (this.#isOpen) return;
    this.#isOpen = true;
    const refresh = (isFirst) => {
      if (!this.trouble) this.#known.clear();
      this.onChange(isFirst);
    };
    for (const event of ["storage", "focus"]) addEventListener(event, () => refresh(false));
    refresh(true);
  }

  entry(scan) {
    if (!this.#known.has(scan)) this.#known.set(scan, this.#read(scan));
    return this.#known.get(scan);
  }

  change(scan, changes) {
    this.#open();
    const entry = { ...(this.trouble ? this.entry(scan) : this.#read(scan)), ...changes };
    this.#known.set(scan, entry);
    try {
      localStorage.setItem(this.#key(scan), JSON.stringify(entry));
    } catch {
      this.trouble = "This browser won't store ratings: export them before you leave.";
    }
  }

  #key(scan) {
    return `voxwarp-rating/${VERSION}/${this.cohort.id}/${scan.id}`;
  }

  #read(scan) {
    let own = {};
    try {
      if (this.#isOpen) own = JSON.parse(localStorage.getItem(this.#key(scan))) ?? {};
    } catch {
      // The browser keeps nothing, or the entry is damaged.
    }
    // Release 0.2.0 stored no `of` for a failed scan, and no time for a note.
    const { rating, of = "failed", time = "", note, noted = "0" } = own;
    const entry = { ...scan.review };
    if (time > (entry.time ?? "")) Object.assign(entry, { rating, of, time });
    if (note !== undefined && noted > (entry.noted ?? "")) Object.assign(entry, { note, noted });
    return entry;
  }
}

/** For a page that `voxwarp review` serves: each change is sent to the folder at once, in order. */
export class FolderRatings extends Ratings {
  #entries = Object.fromEntries(this.cohort.scans.map((scan) => [scan.id, scan.review]));
  #unsent = [];
  #changes = 0;
  #tabs = new BroadcastChannel("voxwarp-ratings");

  constructor(cohort, onChange) {
    super(cohort, onChange);
    this.#tabs.onmessage = () => this.#fetchAll();
    for (const event of ["focus", "pageshow"]) addEventListener(event, () => this.#fetchAll());
    addEventListener("beforeunload", (event) => this.trouble && event.preventDefault());
  }

  entry(scan) {
    return this.#entries[scan.id] ?? {};
  }

  change(scan, changes) {
    const { rating, of, note } = changes;
    const body = { rating, of, note, was: this.entry(scan).note ?? "" };
    this.#entries[scan.id] = { ...this.entry(scan), ...changes };
    this.#changes += 1;
    const last = this.#unsent.slice(1).at(-1); // the first is on its way
    if (last?.id === scan.id && note !== undefined && last.body.note !== undefined) last.body.note = note;
    else if (this.#unsent.push({ id: scan.id, body }) === 1) this.#sendAll();
  }

  async #sendAll() {
    while (this.#unsent.length) {
      const { id, body } = this.#unsent[0];
      try {
        const saved = await request(`api/ratings/${id}`, "PATCH", body);
        this.#unsent.shift();
        if (!this.#unsent.some((later) => later.id === id)) this.#entries[id] = saved;
        this.trouble = "";
        this.#tabs.postMessage(id);
        this.onChange();
      } catch (error) {
        this.trouble = `Not saved (${error.message}). Trying again; or export the ratings.`;
        this.onChange();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  async #fetchAll() {
    const before = this.#changes;
    const entries = this.#unsent.length ? null : await request("api/ratings").catch(() => null);
    if (!entries || this.#changes !== before) return;
    this.#entries = entries;
    this.onChange();
  }
}

async function request(url, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body), keepalive: Boolean(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error ?? response.statusText);
  return answer;
}
