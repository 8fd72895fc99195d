// Where results are kept, and deleting them with time to undo it.

import { byId, make } from "../review/dom.js";
import { get, request, size } from "./api.js";
import { button } from "./widgets.js";

const UNDO_MS = 15000;

const doomed = new Map(); // by the job's id, what deletes it now

export const isDoomed = (job) => doomed.has(job.id);

export async function showStorage() {
  const { folder, bytes } = await get("storage");
  byId("folder").textContent = folder;
  byId("stored").textContent = bytes ? size(bytes) : "no space";
}

/** The job counts as deleted at once, but the studio hears of it only when the offer to undo ends.
 * `changed(undone)` is called then. */
export function deleteWithUndo(job, title, changed) {
  const end = async (undone) => {
    clearTimeout(timer);
    notice.remove();
    if (!undone) await request(`jobs/${job.id}`, { method: "DELETE", keepalive: true }).catch(() => {});
    doomed.delete(job.id);
    changed(undone);
  };
  const undo = button("Undo", () => end(true));
  const notice = make("p", {}, make("span", {}, `Deleted ${title}`), undo);
  const timer = setTimeout(() => end(false), UNDO_MS);
  doomed.set(job.id, () => end(false));
  byId("undo").append(notice);
  undo.focus({ preventScroll: true });
}

addEventListener("pagehide", () => doomed.forEach((deleteNow) => deleteNow()));
