// The Segment view. A scan is labelled as soon as it arrives, and again on request.

import { byId, make } from "../review/dom.js";
import { studio } from "./api.js";
import { Jobs } from "./jobs.js";
import { showSegmentation } from "./segmentation.js";
import { DropZone, remember, reporting, singleClick } from "./widgets.js";

const AUTO = "Takes brain for a head MRI, totalseg-mr for a body MRI, and totalseg-fast for a CT.";

const form = byId("segment-options");
const { model, format, series } = form.elements;
const auto = make("option", { value: "auto" }, "auto");
let scan = null;
let shown = null; // the id of the job in the panel

const jobs = new Jobs("segment", {
  kinds: ["segment"],
  title: ({ inputs, request, summary }) =>
    [inputs.scan.name, request.series && `series ${request.series}`, summary?.model.name].filter(Boolean).join(" · "),
  outcome: showSegmentation,
  changed(job) {
    byId("no-scan").hidden = Boolean(job);
    if (job && job.id !== shown) takeScanOf(job);
    shown = job?.id;
    const chosen = job?.request.model === "auto" && job.summary?.model.name;
    const text = chosen ? `auto, which chose ${chosen}` : "auto";
    if (auto.text !== text) auto.text = text;
  },
});

function start() {
  const extras = Object.fromEntries([...form.querySelectorAll("[type=checkbox]")].map((box) => [box.name, box.checked]));
  const choices = { model: model.value, format: format.value, series: series.value.trim() || null };
  return reporting(byId("segment-error"), () => jobs.start({ scan: scan.id, ...choices, ...extras }));
}

async function takeScan(file, { restored }) {
  scan = file;
  byId("run-segment").disabled = false;
  if (restored) return;
  series.value = ""; // it was one of the scan before
  await start();
}

/** "Segment" runs the scan that is shown. */
function takeScanOf({ inputs, request }) {
  series.value = request.series ?? "";
  if (inputs.scan.id !== scan?.id) zone.choose(inputs.scan, { restored: true });
}

function describeModel() {
  const { title, licence, state } = studio.models.find(({ name }) => name === model.value) ?? {};
  const download = state === "not fetched" ? " It is downloaded on first use." : "";
  byId("model-about").textContent = title ? `${title}. Licence: ${licence}.${download}` : AUTO;
}

const zone = new DropZone(byId("scan"), takeScan);
model.append(auto, ...studio.models.map(({ name }) => make("option", {}, name)));
remember(form);
describeModel();
model.addEventListener("change", describeModel);
// Enter in a field clicks this button too.
byId("run-segment").onclick = singleClick(start);
form.addEventListener("submit", (event) => event.preventDefault());
export const zoneFor = () => zone;
export const ready = zone.restore().then(() => jobs.restore());
