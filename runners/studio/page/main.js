// The page: a view for each runner, chosen by the address's fragment.

import { byId } from "../review/dom.js";
import * as animate from "./animate.js";
import { size, studio } from "./api.js";
import * as segment from "./segment.js";

function showView() {
  const shown = location.hash === "#segment" ? "segment" : "animate";
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    link.ariaCurrent = name === shown ? "page" : null;
    byId(`${name}-view`).hidden = name !== shown;
  }
  for (const video of document.querySelectorAll("main[hidden] video")) video.pause();
}

byId("version").textContent = `voxwarp ${studio.version}`;
byId("limit").textContent = `Each may have up to ${size(studio.max_upload_bytes)}.`;
addEventListener("hashchange", showView);
// A file that is dropped beside a zone would otherwise replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
showView();
document.body.ariaBusy = "true";
await Promise.all([animate.ready, segment.ready]);
document.body.ariaBusy = "false";
