// The microphone, with a badge on the stage that shows for how long and how loudly it has heard.

import { byId } from "../review/dom.js";
import { openDevice } from "./take.js";

const REDRAW_MS = 100;

export class Microphone {
  /** Its stream, or null while it is off. */
  media = null;
  #sound;
  #timer;

  async start() {
    this.media = await openDevice({ audio: true }, "microphone");
    const analyser = (this.#sound = new AudioContext()).createAnalyser();
    this.#sound.createMediaStreamSource(this.media).connect(analyser);
    const [samples, began] = [new Float32Array(analyser.fftSize), performance.now()];
    const draw = () => {
      const seconds = Math.floor((performance.now() - began) / 1000);
      byId("listened").textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
      analyser.getFloatTimeDomainData(samples);
      byId("loudness").value = 20 * Math.log10(Math.max(1e-6, ...samples));
    };
    draw();
    this.#timer = setInterval(draw, REDRAW_MS);
    byId("listening").hidden = false;
  }

  stop() {
    if (!this.media) return;
    for (const track of this.media.getTracks()) track.stop();
    this.media = null;
    clearInterval(this.#timer);
    this.#sound.close();
    byId("listening").hidden = true;
  }
}
