// Records a camera or a microphone. Each piece goes to the studio at once, which keeps it if the page goes.

import { openSocket } from "./api.js";

const PIECE_MS = 200;
const WEBM_CODECS = { video: "vp8", audio: "opus" };

/** Returns `stop()`, and `kept`, which resolves to the kept take as a job. */
export function recordTake(media) {
  const [type, device] = media.getVideoTracks().length ? ["video", "camera"] : ["audio", "microphone"];
  const webm = `${type}/webm;codecs=${media.getTracks().map(({ kind }) => WEBM_CODECS[kind])}`;
  const container = MediaRecorder.isTypeSupported(webm) ? "webm" : "mp4";
  const recorder = new MediaRecorder(media, { mimeType: container === "webm" ? webm : `${type}/mp4` });
  const kept = new Promise((resolve, reject) => {
    const socket = openSocket(`takes?container=${container}&device=${device}`, resolve, reject);
    const opened = new Promise((open) => (socket.onopen = open));
    recorder.ondataavailable = ({ data }) => opened.then(() => socket.send(data));
    recorder.onstop = () => opened.then(() => socket.send("end"));
  });
  recorder.start(PIECE_MS);
  return { kept, stop: () => recorder.stop() };
}

export async function openDevice(wanted, name) {
  try {
    return await navigator.mediaDevices.getUserMedia(wanted);
  } catch (error) {
    const cause = {
      NotAllowedError: "this page may not use it; allow it in the browser's address bar",
      NotFoundError: "none was found",
      NotReadableError: "another program may be using it",
    };
    throw new Error(`The ${name} can't be opened: ${cause[error.name] ?? error.message}.`, { cause: error });
  }
}
