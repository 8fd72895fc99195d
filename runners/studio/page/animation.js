// A finished animation, which plays with its driver in a corner, and a take.

import { make } from "../review/dom.js";
import { fileUrl, size } from "./api.js";
import { button } from "./widgets.js";

const MOST_DRIFT_S = 0.15;
const UNPLAYABLE = "This browser can't play the format. Download the result to see it.";

export function animationTitle({ inputs: { source, driving }, files: { take }, request }) {
  if (take) return take.name;
  return driving ? `${source.name} by ${driving.name}` : `${source.name}, ${request.options?.idle ? "idle" : "posed"}`;
}

export function showAnimation({ inputs: { source, driving }, files: { animation }, summary, request }) {
  const { voice, background, start = 0 } = request.options ?? {};
  const result = /\.(png|jpg|webp|gif)$/.test(animation.name)
    ? make("img", { src: fileUrl(animation), alt: "The result" })
    : player(animation, () => make("p", { className: "empty" }, UNPLAYABLE));
  // Only what is muted may play unasked, and a voice is there to be heard.
  Object.assign(result, { controls: true }, !voice && { loop: true, muted: true, autoplay: true });
  result.classList.toggle("transparent", background === "none");
  const beside = driving && !voice ? screen(driver(driving, result, start), "Driver") : screen(still(source), "Portrait");
  const { width, height, frames, duration } = summary;
  const length = duration ? `${frames} frames, ${duration.toFixed(1)} s` : null;
  const facts = [`${width}×${height}`, length, size(animation.bytes)].filter(Boolean).join(" · ");
  return [
    make("div", { className: "pair" }, beside, screen(result, "Result")),
    make("div", { className: "actions" }, download(animation, "primary"), make("span", { className: "hint" }, facts)),
  ];
}

/** `use(job)` makes the take the clip or the voice. */
export function showTake(job, use) {
  const [{ take }, heard] = [job.files, job.request.device === "microphone"];
  const media = make(heard ? "audio" : "video", { src: fileUrl(take), controls: true, playsInline: true });
  const using = button(`Use as the ${heard ? "voice" : "clip"}`, () => use(job), { className: "primary" });
  return [
    heard ? media : make("div", { className: "pair" }, screen(media, "Take")),
    make("div", { className: "actions" }, using, download(take), make("span", { className: "hint" }, size(take.bytes))),
  ];
}

function download(file, style = "") {
  return make("a", { className: `button ${style}`, href: fileUrl(file), download: file.name }, "Download");
}

function screen(content, name) {
  return make("figure", { className: "screen" }, content, make("figcaption", { className: "badge" }, name));
}

function still(file) {
  const picture = make("img", { src: `${fileUrl(file)}/picture`, alt: file.name });
  picture.onerror = () => picture.replaceWith(make("p", { className: "empty" }, file.name));
  return picture;
}

/** If the browser can't show the video, what `instead()` makes takes its place. */
function player(file, instead) {
  const video = make("video", { src: fileUrl(file), playsInline: true, preload: "auto" });
  video.onerror = () => video.replaceWith(instead());
  video.onloadedmetadata = () => video.videoWidth || video.onerror();
  return video;
}

/** It follows the result. Of what the browser can't play, the first frame is shown. */
function driver(file, result, start) {
  const video = Object.assign(player(file, () => still(file)), { muted: true });
  if (!(result instanceof HTMLVideoElement)) return Object.assign(video, { loop: true, autoplay: true });
  const follow = () => {
    const time = start + result.currentTime;
    const drifted = Math.abs(video.currentTime - time) > (result.paused ? 0 : MOST_DRIFT_S);
    if (drifted && (result.paused || !video.seeking)) video.currentTime = time;
    video.playbackRate = result.playbackRate;
    if (result.paused) video.pause();
    else if (!video.ended) video.play().catch(() => {}); // as when it is paused again at once
  };
  for (const type of ["play", "pause", "seeked", "timeupdate"]) result.addEventListener(type, follow);
  return video;
}
