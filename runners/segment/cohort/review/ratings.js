// A reviewer's ratings. The browser stores them, one entry for each result, so that several tabs
// can rate at once.

const VERSION = 1;
const COLUMNS = ["scan", "model", "rating", "note", "rated_at", "status", "labels"];

export class Ratings {
  #cohort;
  #known = new Map();
  /** False once the browser has refused to store one. */
  stored = true;

  constructor(cohort, onChangeElsewhere) {
    this.#cohort = cohort;
    addEventListener("storage", () => {
      this.#known.clear();
      onChangeElsewhere();
    });
  }

  /** { rating, note, time }. A rating of other labels than today's is given as `outdated`. */
  get(scan) {
    const { rating = "", note = "", time = "", of = scan.stamp } = this.#entry(scan);
    return of === scan.stamp ? { rating, note, time } : { rating: "", note, outdated: rating };
  }

  rate(scan, rating) {
    this.#store(scan, { rating, of: scan.stamp, time: rating && new Date().toISOString() });
  }

  annotate(scan, note) {
    this.#store(scan, { note });
  }

  /** Every scan, rated or not. */
  csv(scans) {
    const rows = scans.map((scan) => {
      const { rating, note, time = "" } = this.get(scan);
      return [scan.name, scan.model, rating, note, time, scan.status, scan.labels ?? ""];
    });
    return [COLUMNS, ...rows].map((row) => row.map(cell).join(",") + "\n").join("");
  }

  #key(scan) {
    return `voxwarp-rating/${VERSION}/${this.#cohort}/${scan.id}`;
  }

  #entry(scan) {
    if (!this.#known.has(scan)) {
      try {
        this.#known.set(scan, JSON.parse(localStorage.getItem(this.#key(scan))) ?? {});
      } catch {
        this.#known.set(scan, {});
      }
    }
    return this.#known.get(scan);
  }

  #store(scan, changes) {
    const entry = Object.assign(this.#entry(scan), changes);
    try {
      localStorage.setItem(this.#key(scan), JSON.stringify(entry));
    } catch {
      this.stored = false;
    }
  }
}

/** Text that a spreadsheet would run as a formula gets an apostrophe in front. */
function cell(text) {
  const safe = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
