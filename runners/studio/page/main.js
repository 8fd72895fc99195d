// The page: a view for each runner, chosen by the address's fragment.

import { byId } from "../review/dom.js";
import * as animate from "./animate.js";
import { size, studio } from "./api.js";
import { showActivity } from "./progress.js";
import * as segment from "./segment.js";

const shownView = () => (location.hash === "#segment" ? "segment" : "animate");

function showView() {
  const shown = shownView();
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    link.ariaCurrent = name === shown ? "page" : null;
    byId(`${name}-view`).hidden = name !== shown;
  }
  for (const video of document.querySelectorAll("main[hidden] video")) video.pause();
}

let hovered = null;

/** A file may be dropped anywhere on the page. The view says which of its zones takes it. */
function onDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  const zone = { animate, segment }[shownView()].zoneFor(event.target, event.dataTransfer.items[0]?.type ?? "");
  if (hovered) hovered.over = false;
  (hovered = zone).over = event.type === "dragover";
  if (event.type === "drop") zone.drop(event.dataTransfer);
}

byId("version").textContent = `voxwarp ${studio.version}`;
byId("limit").textContent = `An upload may have up to ${size(studio.max_upload_bytes)}.`;
addEventListener("hashchange", showView);
for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag);
showActivity(byId("activity"), () => document.querySelector("main [aria-busy=true]"));
showView();
document.body.ariaBusy = "true";
await Promise.all([animate.ready, segment.ready]);
document.body.ariaBusy = "false";
