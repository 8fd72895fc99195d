// The buttons of the webcam and the microphone. Neither device is ever on out of sight.

import { byId } from "../review/dom.js";
import { inPageWords } from "./advice.js";
import { Microphone } from "./microphone.js";
import { recordTake } from "./take.js";
import { Webcam } from "./webcam.js";
import { reporting, showCommand, singleClick } from "./widgets.js";

const { live_size: liveSize, microphone: withSound } = byId("animate-options").elements;
const [status, error] = [byId("live-status"), byId("motion-error")];

export class Devices {
  #view;
  #webcam;
  #microphone = new Microphone();
  #take = null; // while one is recorded. It gets a `render` request if "Finish" ends it.
  #opening = false; // The browser may be asking for leave to use a device.

  /** `view` has `mode()`, `request(options)`, `paint(bitmap)`, `say(messages)`, `refresh()` and
   * `closeResult()`. It is told when the camera has `stopped()`, and when a take is `kept(job, render)`. */
  constructor(view) {
    this.#view = view;
    this.#webcam = new Webcam(byId("camera"), {
      ready(command, inputs) {
        byId("preview").ariaBusy = "false";
        showCommand(byId("preview-command"), command, inputs);
      },
      said: (messages) => messages.length && view.say(messages),
      picture: view.paint,
      measured({ rate, delay, faceFound }) {
        const pace = `${rate.toFixed(rate < 5 ? 1 : 0)} frames a second · ${delay.toFixed(0)} ms`;
        status.textContent = faceFound ? pace : `${pace} · no face in view`;
      },
      failed: ({ message }) => {
        this.#stop();
        error.textContent = inPageWords(message);
      },
    });
    byId("camera-toggle").onclick = singleClick(() => (this.filming ? this.#stop() : this.#open(this.#startCamera)));
    byId("record").onclick = singleClick(() => (this.#take ? this.#finish() : this.#open(this.#recordCamera)));
    byId("speak").onclick = singleClick(() => (this.#take ? this.#finish() : this.#open(this.#recordVoice)));
    byId("neutral").onclick = () => this.#webcam.setNeutral();
    addEventListener("hashchange", () => this.stopUnseen());
    document.addEventListener("visibilitychange", () => this.stopUnseen());
  }

  get filming() {
    return Boolean(this.#webcam.media);
  }

  get on() {
    return this.filming || Boolean(this.#microphone.media);
  }

  /** Has the camera move the portrait as it is now chosen. */
  connect() {
    status.textContent = "Starting…";
    byId("preview").ariaBusy = "true";
    this.#webcam.connect(this.#view.request({ max_size: liveSize.value }));
  }

  /** A device is on only while the stage shows it. A take that this ends is kept. */
  stopUnseen() {
    const hidden = document.hidden || location.hash === "#segment" || byId("preview").hidden;
    if (this.on && (hidden || this.#view.mode() !== (this.filming ? "webcam" : "voice"))) this.#stop();
  }

  async #open(work) {
    if (this.#opening) return;
    this.#opening = true;
    await reporting(error, () => work.call(this));
    this.#opening = false;
    this.stopUnseen();
    this.#show();
  }

  async #startCamera() {
    this.#view.closeResult();
    await this.#webcam.start();
    this.#view.refresh();
  }

  async #recordCamera() {
    if (withSound.checked) await this.#webcam.addMicrophone();
    this.#webcam.setNeutral(); // as the render of the take will
    this.#record(this.#webcam);
  }

  async #recordVoice() {
    this.#view.closeResult();
    await this.#microphone.start();
    this.#record(this.#microphone);
  }

  #record(device) {
    this.stopUnseen(); // The user may have left while the browser asked.
    if (!device.media) return;
    const take = (this.#take = recordTake(device.media));
    reporting(error, async () => {
      const job = await take.kept.finally(() => this.#take === take && this.#stop());
      await this.#view.kept(job, take.render);
    });
  }

  #finish() {
    this.#take.render = this.#view.request();
    this.#stop();
  }

  #stop() {
    const filmed = this.filming;
    this.#take?.stop();
    this.#take = null;
    this.#webcam.stop();
    this.#microphone.stop();
    this.#show();
    if (filmed) this.#view.stopped();
  }

  #show() {
    const recording = Boolean(this.#take);
    byId("camera").hidden = status.hidden = byId("record").disabled = !this.filming;
    byId("neutral").disabled = !this.filming || recording;
    byId("camera-toggle").textContent = this.filming ? "Stop camera" : "Start camera";
    byId("record").textContent = recording ? "Finish" : "Record";
    byId("speak").textContent = recording ? "Finish" : "Record with the microphone";
    for (const id of ["record", "speak"]) byId(id).classList.toggle("recording", recording);
    if (recording) byId("voice-player").pause();
  }
}
