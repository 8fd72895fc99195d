// A camera's frames go to the live socket, and the portrait's come back.

import { openSocket } from "./api.js";
import { openDevice } from "./take.js";

const CAMERA = { width: { ideal: 640 }, height: { ideal: 480 }, frameRate: { ideal: 30 } };
const LONGEST_SIDE = 640; // the tracker sees a face at a third of that
const JPEG_QUALITY = 0.85;
const ON_THE_WAY = 2; // one is drawn while the next travels; frames beyond those are dropped
const MEAN_OVER_MS = 500;

export class Webcam {
  /** The camera's stream, with the microphone's track if that was added, or null while it is off. */
  media = null;
  #video;
  #on;
  #socket;
  #callback;
  #canvas = document.createElement("canvas");
  #sent = []; // when the unanswered frames were taken
  #shown = []; // since the last measure: when, and how long after they were taken

  /** `on` has `ready(command, inputs)`, `said(messages)`, `picture(bitmap)`, `failed(error)` and
   * `measured({ rate, delay, faceFound })`, in frames a second and milliseconds. */
  constructor(video, on) {
    [this.#video, this.#on] = [video, on];
  }

  async start() {
    this.#video.srcObject = this.media = await openDevice({ video: CAMERA }, "camera");
    this.media.getVideoTracks()[0].onended = () => this.#on.failed(new Error("The camera has stopped."));
    await this.#video.play();
    this.#awaitFrame();
  }

  async addMicrophone() {
    const [track] = (await openDevice({ audio: true }, "microphone")).getTracks();
    if (this.media) this.media.addTrack(track);
    else track.stop(); // The camera has stopped meanwhile.
  }

  /** Animates the portrait of this request from now on. */
  connect(portrait) {
    this.#disconnect();
    let about; // the text that comes before each picture
    const said = (message) => {
      if (message instanceof Blob) return this.#show(socket, message, about);
      this.#on.said((about = message).messages);
      if (!about.command) return;
      socket.ready = true;
      this.#on.ready(about.command, about.inputs);
    };
    const socket = (this.#socket = openSocket("live", said, this.#on.failed));
    socket.onopen = () => socket.send(JSON.stringify(portrait));
  }

  stop() {
    this.#disconnect();
    this.#video.cancelVideoFrameCallback(this.#callback);
    for (const track of this.media?.getTracks() ?? []) track.stop();
    this.#video.srcObject = this.media = null;
  }

  setNeutral() {
    if (this.#socket?.ready) this.#socket.send("neutral");
  }

  #disconnect() {
    if (this.#socket) this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket?.close();
    [this.#socket, this.#sent, this.#shown] = [null, [], []];
  }

  #awaitFrame() {
    this.#callback = this.#video.requestVideoFrameCallback((now, { captureTime = now }) => {
      this.#awaitFrame();
      const time = captureTime / 1000;
      const later = time > (this.#socket?.latest ?? -Infinity);
      if (this.#socket?.ready && later && this.#sent.length < ON_THE_WAY) this.#send(time);
    });
  }

  #send(time) {
    const { videoWidth: width, videoHeight: height } = this.#video;
    const [canvas, scale] = [this.#canvas, Math.min(1, LONGEST_SIDE / Math.max(width, height))];
    resize(canvas, Math.round(width * scale), Math.round(height * scale));
    const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });
    context.drawImage(this.#video, 0, 0, canvas.width, canvas.height);
    // `toBlob` waits until the page is idle, which can take longer than a frame.
    const jpeg = atob(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
    const message = new Uint8Array(8 + jpeg.length);
    new DataView(message.buffer).setFloat64(0, time, true);
    for (let at = 0; at < jpeg.length; at++) message[8 + at] = jpeg.charCodeAt(at);
    this.#socket.send(message);
    this.#sent.push((this.#socket.latest = time));
  }

  async #show(socket, jpeg, { time, face_found: faceFound }) {
    this.#sent = this.#sent.filter((other) => other > time);
    const bitmap = await createImageBitmap(jpeg);
    if (socket !== this.#socket) return;
    this.#on.picture(bitmap);
    const now = performance.now();
    const shown = this.#shown;
    shown.push({ at: now, delay: now - 1000 * time });
    if (now - shown[0].at < MEAN_OVER_MS) return;
    this.#shown = shown.slice(-1);
    const rate = (1000 * (shown.length - 1)) / (now - shown[0].at);
    const delay = shown.reduce((sum, frame) => sum + frame.delay, 0) / shown.length;
    this.#on.measured({ rate, delay, faceFound });
  }
}

/** Setting a canvas's size clears it and takes time, even if it stays the same. */
export function resize(canvas, width, height) {
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
}
