// The Animate view: a portrait, and sliders, a clip or the webcam to move it.

import { byId, make } from "../review/dom.js";
import { animationTitle, showAnimation } from "./animation.js";
import { get, posting, request, studio, upload } from "./api.js";
import { Jobs } from "./jobs.js";
import { Sliders } from "./sliders.js";
import { resize, Webcam } from "./webcam.js";
import { addMessages, button, DropZone, memory, remember, reporting, showCommand } from "./widgets.js";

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
  title: animationTitle,
  outcome: showAnimation,
  changed: (job) => (byId("preview").hidden = byId("preview-notes").hidden = Boolean(job)),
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
  const several = found.boxes.length > 1;
  byId("faces").replaceChildren(...(several ? found.boxes.map(faceButton) : []));
  chooseFace(several ? (restored && memory.get("face")) || found.largest : null);
}

function faceButton([left, top, right, bottom], index) {
  const element = button(make("span", {}, index + 1), () => chooseFace(index + 1));
  element.ariaLabel = `Face ${index + 1}`;
  const share = (pixels, side) => `${(100 * pixels) / portrait[side]}%`;
  Object.assign(element.style, {
    left: share(left, "width"),
    top: share(top, "height"),
    width: share(right - left, "width"),
    height: share(bottom - top, "height"),
  });
  return element;
}

function chooseFace(number) {
  memory.set("face", (face = number));
  [...byId("faces").children].forEach((element, index) => (element.ariaPressed = index + 1 === face));
  refresh();
}

const bitmapOf = async (response) => createImageBitmap(await response.blob());

function paint(bitmap) {
  resize(byId("picture"), bitmap.width, bitmap.height);
  byId("picture").getContext("2d", { alpha: false }).drawImage(bitmap, 0, 0);
  if (bitmap !== portrait.picture) bitmap.close();
}

let previews = 0; // counts the changes after which a picture that is on its way is of no use

/** Starts the preview anew, for another portrait, face, mode or option. */
function refresh() {
  previews += 1;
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
    const asked = previews;
    await reporting(byId("preview-error"), async () => {
      const response = await request("pose", posting(portraitRequest([], sliders.values)));
      const bitmap = await bitmapOf(response);
      if (asked !== previews) return;
      const header = (name) => decodeURIComponent(response.headers.get(`Voxwarp-${name}`));
      paint(bitmap);
      showCommand(byId("preview-command"), header("Command"));
      addMessages(byId("preview-messages"), JSON.parse(header("Messages")));
    });
  }
  if (!portrait.still) addMessages(byId("preview-messages"), [NO_VIDEO_PREVIEW]);
  [drawing, byId("preview").ariaBusy] = [false, "false"];
}

const sliders = new Sliders(byId("sliders"), () => {
  jobs.show(null);
  drawPose();
});

const startJob = (body) => reporting(motionError, () => jobs.start(body));

byId("reset-pose").onclick = () => {
  byId("preview-messages").replaceChildren();
  sliders.reset();
};
byId("save-pose").onclick = () => startJob(portraitRequest([], sliders.values));

// A clip

function takeClip(file) {
  clip = file;
  byId("render").disabled = false;
}

byId("render").onclick = () => {
  const fields = ["region", "multiplier", "start", "duration", "format"];
  if (form.reportValidity()) startJob({ ...portraitRequest(fields), driving: clip.id });
};

// The webcam

const liveStatus = byId("live-status");
const webcam = new Webcam(byId("camera"), {
  ready: (command) => showCommand(byId("preview-command"), command),
  said(messages) {
    if (messages.length) byId("preview-messages").replaceChildren();
    addMessages(byId("preview-messages"), messages);
  },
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
  webcam.connect(portraitRequest(["region", "multiplier", "max_size"]));
}

function stopWebcam() {
  webcam.stop();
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
  if (mode !== "webcam") webcam.stop();
  showWebcam();
}

byId("camera-toggle").onclick = () => {
  if (webcam.running) return stopWebcam();
  openingDevice(async () => {
    await webcam.start();
    refresh();
  });
};

byId("neutral").onclick = () => webcam.setNeutral();

byId("record").onclick = () => {
  if (webcam.recording) return stopWebcam();
  openingDevice(() => webcam.record(form.elements.microphone.checked, renderRecording));
};

function renderRecording(file, seconds) {
  // A browser's recording does not state its length, which the time left is worked out from.
  const body = portraitRequest(["region", "multiplier"], { duration: Math.ceil(10 * seconds) / 10 });
  reporting(motionError, async () => jobs.start({ ...body, driving: (await upload(file)).id }));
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
portraitZone.listenOn(byId("preview"));
form.elements.engine.append(...studio.engines.map((name) => make("option", {}, name)));
remember(form);
form.addEventListener("change", ({ target }) => mode !== "clip" && target.name !== "microphone" && refresh());
form.addEventListener("submit", (event) => event.preventDefault());
byId("modes").addEventListener("change", ({ target }) => setMode(target.value));
addEventListener("hashchange", () => webcam.running && stopWebcam());
setMode(mode);
export const ready = Promise.all([jobs.restore(), portraitZone.restore(), clipZone.restore()]).then(
  () => (restoring = false),
);
