// The Animate view: a portrait, and sliders, a clip, a voice, idle motion or the webcam to move it.

import { byId, make } from "../review/dom.js";
import { animationTitle, showAnimation, showTake } from "./animation.js";
import { fileUrl, get, posting, request, studio } from "./api.js";
import { Background, drawChecks } from "./background.js";
import { Devices } from "./devices.js";
import { markFace, offerFaces } from "./faces.js";
import { Jobs } from "./jobs.js";
import { Sliders } from "./sliders.js";
import { resize } from "./webcam.js";
import { addMessages, DropZone, memory, remember, reporting, showCommand, singleClick } from "./widgets.js";

const NO_VIDEO_PREVIEW = {
  level: "warning",
  text: "A video has no preview. Saving applies the sliders to every frame.",
};

const form = byId("animate-options");
const motionError = byId("motion-error");

let portrait = null; // the stored file, with what is known of its faces
let face = null; // its number, if there are several
const drivers = { clip: null, voice: null }; // the stored file of each mode that takes one
let restoring = true; // the state from before a reload, which must not close the result shown
let mode = memory.get("mode") ?? "sliders";

const jobs = new Jobs("animate", {
  kinds: ["animate", "take"],
  title: animationTitle,
  outcome: (job) => (job.kind === "take" ? showTake(job, useTake) : showAnimation(job)),
  changed(job) {
    byId("preview").hidden = byId("preview-notes").hidden = Boolean(job);
    devices.stopUnseen();
  },
});

const background = new Background(refresh);

/** The body of a request for the portrait as it is chosen. */
function portraitRequest(options) {
  const body = { source: portrait.id, engine: form.elements.engine.value, options: { ...(face && { face }), ...options } };
  return background.addedTo(body);
}

/** The same, with those of this mode's fields that are filled in. */
function motionRequest(more) {
  const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  for (const name of ["engine", "live_size", "microphone"]) delete fields[name];
  return portraitRequest({ ...fields, ...(mode === "voice" && { voice: true }), ...more });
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
  byId("dubbing").hidden = background.offered = found.still;
  offerFaces(portrait, chooseFace);
  chooseFace(found.boxes.length > 1 ? (restored && memory.get("face")) || found.largest : null);
}

function chooseFace(number) {
  memory.set("face", (face = number));
  markFace(face);
  refresh();
}

const bitmapOf = async (response) => createImageBitmap(await response.blob());

function paint(bitmap, { transparent = false } = {}) {
  resize(byId("picture"), bitmap.width, bitmap.height);
  const context = byId("picture").getContext("2d", { alpha: false });
  if (transparent) drawChecks(context);
  context.drawImage(bitmap, 0, 0);
  if (bitmap !== portrait.picture) bitmap.close();
}

/** The warnings of the latest picture lie on it. Notes collect below. */
function say(messages) {
  byId("preview-warnings").replaceChildren();
  addMessages(messages, { warning: byId("preview-warnings"), note: byId("preview-messages") });
}

let preview = new AbortController(); // ends at each change that makes a picture on its way useless

/** Starts the preview anew, for another portrait, face, background, mode or option. */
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
  if (devices.filming) devices.connect();
  else drawPose();
}

// Sliders

let drawing = false;
let poseIsStale = false;

/** In the other modes, the portrait is drawn only to show its new background. */
const showsPose = () => portrait.still && !devices.filming && (mode === "sliders" || background.kind);

/** One picture is asked for at a time, always with the latest values. */
async function drawPose() {
  poseIsStale = true;
  if (drawing) return;
  [drawing, byId("preview").ariaBusy] = [true, "true"];
  while (poseIsStale && showsPose()) {
    poseIsStale = false;
    await reporting(byId("preview-error"), () => fetchPose(preview.signal));
  }
  if (mode === "sliders" && !portrait.still) say([NO_VIDEO_PREVIEW]);
  [drawing, byId("preview").ariaBusy] = [false, "false"];
}

async function fetchPose(signal) {
  const body = portraitRequest(mode === "sliders" ? sliders.values : {});
  const response = await request("pose", { ...posting(body, { Accept: "image/jpeg, image/png" }), signal });
  const bitmap = await bitmapOf(response);
  signal.throwIfAborted();
  const header = (name) => decodeURIComponent(response.headers.get(`Voxwarp-${name}`));
  paint(bitmap, { transparent: response.headers.get("Content-Type") === "image/png" });
  if (mode === "sliders") showCommand(byId("preview-command"), header("Command"), JSON.parse(header("Inputs")));
  say(JSON.parse(header("Messages")));
}

const sliders = new Sliders(byId("sliders"), () => {
  jobs.show(null);
  drawPose();
});

const startJob = (body) => reporting(motionError, () => jobs.start(body));

byId("reset-pose").onclick = () => sliders.reset();
byId("save-pose").onclick = singleClick(() => startJob(portraitRequest(sliders.values)));

// A clip, a voice and idle motion

const player = byId("voice-player");

function takeDriver(kind, file, { restored }) {
  drivers[kind] = file;
  if (kind === "voice") Object.assign(player, { src: fileUrl(file), hidden: false });
  if (!restored && mode !== kind) setMode(kind);
  showMode();
}

async function useTake({ request, files: { take } }) {
  await zones[request.device === "microphone" ? "voice" : "clip"].choose(take);
  jobs.show(null);
}

byId("clip-sound").onclick = () => zones.voice.choose(drivers.clip);
byId("render").onclick = singleClick(() => {
  if (form.reportValidity()) startJob({ ...motionRequest(), driving: drivers[mode]?.id });
});

// The webcam and the microphone

const devices = new Devices({
  mode: () => mode,
  request: motionRequest,
  paint,
  say,
  refresh,
  closeResult: () => jobs.show(null),
  stopped() {
    paint(portrait.picture);
    drawPose();
  },
  async kept({ id, request, files: { take } }, render) {
    await jobs.reload();
    if (render && request.device === "microphone") await zones.voice.choose(take, { restored: true });
    if (render) await jobs.start({ ...render, driving: take.id });
    else if (!devices.on) jobs.show(id);
  },
});

// The view

function setMode(chosen) {
  memory.set("mode", (mode = chosen));
  player.pause();
  showMode();
  devices.stopUnseen();
  refresh();
}

function showMode() {
  document.querySelector(`#modes [value=${mode}]`).checked = true;
  for (const part of document.querySelectorAll("[data-mode]")) part.hidden = !part.dataset.mode.includes(mode);
  for (const field of form.elements) field.disabled = field.labels[0].hidden;
  byId("render").disabled = mode !== "idle" && !drivers[mode];
  byId("clip-sound").hidden = !drivers.clip;
}

const zones = {
  portrait: new DropZone(byId("portrait"), takePortrait),
  background: background.zone,
  clip: new DropZone(byId("clip"), (file, how) => takeDriver("clip", file, how)),
  voice: new DropZone(byId("voice"), (file, how) => takeDriver("voice", file, how)),
};
form.elements.engine.append(...studio.engines.map((name) => make("option", {}, name)));
remember(form);
form.addEventListener("change", ({ target }) => {
  if (["sliders", "webcam"].includes(mode) && target.name !== "microphone") refresh();
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("modes").addEventListener("change", ({ target }) => setMode(target.value));
setMode(mode);

/** A sound is the voice wherever it is dropped. Outside the zones, other files go to what lacks them. */
export function zoneFor(target, type) {
  if (type.startsWith("audio/")) return zones.voice;
  if (!portrait) return zones.portrait;
  const own = Object.values(zones).find(({ element }) => element.contains(target));
  if (type.startsWith("image/")) return own ?? (background.awaitsPicture ? zones.background : zones.portrait);
  return own ?? (mode === "voice" ? zones.voice : zones.clip);
}

export const ready = Promise.all([jobs, ...Object.values(zones)].map((part) => part.restore())).then(
  () => (restoring = false),
);
