// The page: a view for each runner, chosen by the address's fragment.

import { byId } from "../review/dom.js";
import * as animate from "./animate.js";
import { get, size, studio } from "./api.js";
import * as segment from "./segment.js";
import { progressText, setText } from "./widgets.js";

const ACTIVITY_POLL_MS = 400;

const shownView = () => (location.hash === "#segment" ? "segment" : "animate");

function showView() {
  const shown = shownView();
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    link.ariaCurrent = name === shown ? "page" : null;
    byId(`${name}-view`).hidden = name !== shown;
  }
  for (const player of document.querySelectorAll("main[hidden] :is(video, audio)")) player.pause();
}

/** A file may be dropped anywhere on the page. The view says which of its zones takes it. */
function onDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  const zone = { animate, segment }[shownView()].zoneFor(event.target, event.dataTransfer.items[0]?.type ?? "");
  for (const other of document.querySelectorAll(".drop")) {
    other.classList.toggle("over", other === zone.element && event.type === "dragover");
  }
  if (event.type === "drop") zone.drop(event.dataTransfer);
}

/** While a part of the page waits, a notice says what the studio is busy with. */
async function showActivity() {
  const [latest] = document.querySelector("main [aria-busy=true]") ? await get("activity").catch(() => []) : [];
  byId("activity").hidden = !latest;
  if (latest) setText(byId("activity"), progressText(latest));
}

byId("version").textContent = `voxwarp ${studio.version}`;
byId("limit").textContent = `An upload may have up to ${size(studio.max_upload_bytes)}.`;
addEventListener("hashchange", showView);
for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag);
setInterval(showActivity, ACTIVITY_POLL_MS);
showView();
document.body.ariaBusy = "true";
await Promise.all([animate.ready, segment.ready]);
document.body.ariaBusy = "false";
