// A reviewer's ratings and notes. A rating is of the labels that were shown when it was given.

import { BrowserStore, FolderStore } from "./stores.js";

const COLUMNS = ["scan", "model", "rating", "note", "rated_at", "status", "labels", "noted_at", "rated_labels"];

export class Ratings {
  #store;

  constructor({ id, served, scans }, onChange) {
    this.#store = served ? new FolderStore(scans, onChange) : new BrowserStore(id, onChange);
  }

  /** Why something is not saved, or nothing. */
  get trouble() {
    return this.#store.trouble;
  }

  /** Gives { rating, note, time, noted }. A rating of other labels than today's is `outdated`. */
  get(scan) {
    const { rating = "", note = "", time = "", noted = "", of } = this.#store.entry(scan);
    if (of === scan.stamp) return { rating, note, time, noted };
    return { rating: "", note, time: "", noted, outdated: rating };
  }

  rate(scan, rating) {
    this.#store.change(scan, { rating, of: scan.stamp, time: new Date().toISOString() });
  }

  annotate(scan, note) {
    this.#store.change(scan, { note, noted: new Date().toISOString() });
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
