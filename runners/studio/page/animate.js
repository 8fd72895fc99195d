// The Animate view: a portrait, and sliders, a clip or the webcam to move it.

import { byId, make } from "../review/dom.js";
import { animationTitle, showAnimation, showTake } from "./animation.js";
import { get, posting, request, studio } from "./api.js";
import { markFace, offerFaces } from "./faces.js";
import { Jobs } from "./jobs.js";
import { Sliders } from "./sliders.js";
import { resize, Webcam } from "./webcam.js";
import { addMessages, DropZone, memory, remember, reporting, showCommand, singleClick } from "./widgets.js";

const NO_VIDEO_PREVIEW = {
  level: "warning",
  text: "A video has no preview. Saving applies the sliders to every frame.",
};

const form = byId("animate-options");
const motionError = byId("motion-error");

let portrait = null; // the stored file, with what is known of its faces
let face = null; // its number, if there are several
let clip = null;
let restoring = true; // the state from before a reload, which must not close the result shown
let mode = memory.get("mode") ?? "sliders";

const jobs = new Jobs("animate", {
  kinds: ["animate", "take"],
  title: animationTitle,
  outcome: (job) => (job.kind === "take" ? showTake(job, useTake) : showAnimation(job)),
  changed(job) {
    byId("preview").hidden = byId("preview-notes").hidden = Boolean(job);
    stopUnseenWebcam();
  },
});

/** The body of a request, with those of the form's fields that are named and filled in. */
function portraitRequest(fields, more = {}) {
  const options = { ...(face && { face }), ...more };
  for (const name of fields) {
    const { value } = form.elements[name];
    if (value) options[name] = Number.isNaN(Number(value)) ? value : Number(value);
  }
  return { source: portrait.id, engine: form.elements.engine.value, options };
}

// The portrait

async function takePortrait(file, { restored, signal }) {
  const found = await get(`files/${file.id}/faces`, { signal });
  const picture = await bitmapOf(await request(`files/${file.id}/picture`, { signal }));
  signal.throwIfAborted();
  portrait = { ...file, ...found, picture };
  byId("frame").style.setProperty("--aspect", found.width / found.height);
  byId("frame").hidden = byId("motion").disabled = false;
  byId("no-portrait").hidden = true;
  offerFaces(portrait, chooseFace);
  chooseFace(found.boxes.length > 1 ? (restored && memory.get("face")) || found.largest : null);
}

function chooseFace(number) {
  memory.set("face", (face = number));
  markFace(face);
  refresh();
}

const bitmapOf = async (response) => createImageBitmap(await response.blob());

function paint(bitmap) {
  resize(byId("picture"), bitmap.width, bitmap.height);
  byId("picture").getContext("2d", { alpha: false }).drawImage(bitmap, 0, 0);
  if (bitmap !== portrait.picture) bitmap.close();
}

/** The warnings of the latest picture lie on it. Notes collect below. */
function say(messages) {
  byId("preview-warnings").replaceChildren();
  addMessages(byId("preview-warnings"), messages.filter(({ level }) => level === "warning"));
  addMessages(byId("preview-messages"), messages.filter(({ level }) => level === "note"));
}

let preview = new AbortController(); // ends at each change that makes a picture on its way useless

/** Starts the preview anew, for another portrait, face, mode or option. */
function refresh() {
  preview.abort();
  preview = new AbortController();
  say([]);
  byId("preview-messages").replaceChildren();
  byId("preview-error").textContent = motionError.textContent = "";
  showCommand(byId("preview-command"), null);
  if (!portrait) return;
  paint(portrait.picture);
  if (!restoring) jobs.show(null);
  if (mode === "sliders") drawPose();
  if (webcam.running) connectWebcam();
}

// Sliders

let drawing = false;
let poseIsStale = false;

/** One picture is asked for at a time, always with the latest values. */
async function drawPose() {
  poseIsStale = true;
  if (drawing) return;
  [drawing, byId("preview").ariaBusy] = [true, "true"];
  while (poseIsStale && mode === "sliders" && portrait.still) {
    poseIsStale = false;
    const { signal } = preview;
    await reporting(byId("preview-error"), async () => {
      const response = await request("pose", { ...posting(portraitRequest([], sliders.values)), signal });
      const bitmap = await bitmapOf(response);
      signal.throwIfAborted();
      const header = (name) => decodeURIComponent(response.headers.get(`Voxwarp-${name}`));
      paint(bitmap);
      showCommand(byId("preview-command"), header("Command"), [portrait]);
      say(JSON.parse(header("Messages")));
    });
  }
  if (!portrait.still) say([NO_VIDEO_PREVIEW]);
  [drawing, byId("preview").ariaBusy] = [false, "false"];
}

const sliders = new Sliders(byId("sliders"), () => {
  jobs.show(null);
  drawPose();
});

const startJob = (body) => reporting(motionError, () => jobs.start(body));

byId("reset-pose").onclick = () => sliders.reset();
byId("save-pose").onclick = singleClick(() => startJob(portraitRequest([], sliders.values)));

// A clip

function takeClip(file, { restored }) {
  clip = file;
  byId("render").disabled = false;
  if (!restored && mode !== "clip") setMode("clip");
}

async function useTake(file) {
  await clipZone.choose(file);
  jobs.show(null);
}

byId("render").onclick = singleClick(() => {
  const fields = ["region", "multiplier", "start", "duration", "reference", "driving_face", "max_size", "format"];
  if (form.reportValidity()) startJob({ ...portraitRequest(fields), driving: clip.id });
});

// The webcam

const liveStatus = byId("live-status");
const webcam = new Webcam(byId("camera"), {
  ready(command) {
    byId("preview").ariaBusy = "false";
    showCommand(byId("preview-command"), command, [portrait]);
  },
  said: (messages) => messages.length && say(messages),
  picture: paint,
  measured({ rate, delay, faceFound }) {
    const pace = `${rate.toFixed(rate < 5 ? 1 : 0)} frames a second · ${delay.toFixed(0)} ms`;
    liveStatus.textContent = faceFound ? pace : `${pace} · no face in view`;
  },
  failed(error) {
    stopWebcam();
    motionError.textContent = error.message;
  },
});

function connectWebcam() {
  liveStatus.textContent = "Starting…";
  byId("preview").ariaBusy = "true";
  webcam.connect(portraitRequest(["region", "multiplier"], { max_size: Number(form.elements.live_size.value) }));
}

/** The camera is on only while its picture is in sight. A take that this ends is kept. */
function stopUnseenWebcam() {
  const seen = mode === "webcam" && !document.hidden && location.hash !== "#segment" && !byId("preview").hidden;
  if (webcam.running && !seen) stopWebcam();
}

function stopWebcam() {
  webcam.stop();
  byId("preview").ariaBusy = drawing;
  showWebcam();
  if (portrait) paint(portrait.picture);
}

function showWebcam() {
  const { running, recording } = webcam;
  byId("camera").hidden = liveStatus.hidden = !running;
  byId("neutral").disabled = !running || recording;
  byId("record").disabled = !running;
  byId("camera-toggle").textContent = running ? "Stop camera" : "Start camera";
  byId("record").textContent = recording ? "Finish" : "Record";
  byId("record").classList.toggle("recording", recording);
}

let opening = false; // the browser may be asking for leave to use a device

async function openingDevice(work) {
  if (opening) return;
  opening = true;
  await reporting(motionError, work);
  opening = false;
  stopUnseenWebcam();
  showWebcam();
}

byId("camera-toggle").onclick = singleClick(() => {
  if (webcam.running) return stopWebcam();
  jobs.show(null);
  openingDevice(async () => {
    await webcam.start();
    refresh();
  });
});

byId("neutral").onclick = () => webcam.setNeutral();

let finished = false; // whether "Finish" has ended the take, and not something else

byId("record").onclick = singleClick(() => {
  finished = webcam.recording;
  if (finished) return stopWebcam();
  openingDevice(async () => {
    const take = await webcam.record(form.elements.microphone.checked);
    if (take) reporting(motionError, () => afterTake(take));
  });
});

async function afterTake(take) {
  const kept = await take.kept.finally(() => webcam.isRecording(take) && stopWebcam());
  await jobs.reload();
  if (finished) await jobs.start({ ...portraitRequest(["region", "multiplier"]), driving: kept.files.take.id });
  else if (!webcam.running) jobs.show(kept.id);
}

// The view

function setMode(chosen) {
  memory.set("mode", (mode = chosen));
  document.querySelector(`#modes [value=${mode}]`).checked = true;
  for (const part of document.querySelectorAll("[data-mode]")) part.hidden = !part.dataset.mode.includes(mode);
  stopWebcam();
  refresh();
}

const portraitZone = new DropZone(byId("portrait"), takePortrait);
const clipZone = new DropZone(byId("clip"), takeClip, { pictured: true });
form.elements.engine.append(...studio.engines.map((name) => make("option", {}, name)));
remember(form);
form.addEventListener("change", ({ target }) => mode !== "clip" && target.name !== "microphone" && refresh());
form.addEventListener("submit", (event) => event.preventDefault());
byId("modes").addEventListener("change", ({ target }) => setMode(target.value));
addEventListener("hashchange", stopUnseenWebcam);
document.addEventListener("visibilitychange", stopUnseenWebcam);
setMode(mode);

/** Outside the zones, a dropped video is the clip if there is a portrait, and a picture the portrait. */
export function zoneFor(target, type) {
  if (byId("portrait").contains(target) || !portrait) return portraitZone;
  return byId("clip").contains(target) || !type.startsWith("image/") ? clipZone : portraitZone;
}

export const ready = Promise.all([jobs.restore(), portraitZone.restore(), clipZone.restore()]).then(
  () => (restoring = false),
);
