// Records a camera. Each piece goes to the studio at once, which keeps what it has if the page goes.

import { UNREACHABLE } from "./api.js";

const PIECE_MS = 200;
const TYPES = { webm: "video/webm;codecs=vp8,opus", mp4: "video/mp4" };

export class Take {
  #recorder;
  /** Resolves to the kept take, as a job. */
  kept;

  constructor(tracks) {
    const container = MediaRecorder.isTypeSupported(TYPES.webm) ? "webm" : "mp4";
    const mimeType = tracks.length > 1 ? TYPES[container] : TYPES[container].replace(",opus", "");
    const socket = new WebSocket(`ws://${location.host}/api/takes?container=${container}`);
    const opened = new Promise((resolve) => (socket.onopen = resolve));
    const send = (message) => opened.then(() => socket.send(message));
    this.#recorder = new MediaRecorder(new MediaStream(tracks), { mimeType });
    this.#recorder.ondataavailable = ({ data }) => send(data);
    this.#recorder.onstop = () => send("end");
    this.#recorder.start(PIECE_MS);
    this.kept = new Promise((resolve, reject) => {
      socket.onclose = () => reject(new Error(UNREACHABLE));
      socket.onmessage = ({ data }) => {
        const answer = JSON.parse(data);
        return answer.error ? reject(new Error(answer.error)) : resolve(answer);
      };
    });
  }

  stop() {
    this.#recorder.stop();
  }
}
