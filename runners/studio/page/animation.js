// A finished animation, which plays with its driver in a corner, and a webcam's take.

import { make } from "../review/dom.js";
import { fileUrl, size } from "./api.js";
import { button } from "./widgets.js";

const MOST_DRIFT_S = 0.15;

export function animationTitle({ inputs: { source, driving }, files: { take } }) {
  if (take) return take.name;
  return driving ? `${source.name} by ${driving.name}` : `${source.name}, posed`;
}

export function showAnimation({ inputs: { source, driving }, files: { animation }, summary, request }) {
  const result = /\.(png|jpg|webp|gif)$/.test(animation.name)
    ? make("img", { src: fileUrl(animation), alt: "The result" })
    : make("video", { src: fileUrl(animation), controls: true, loop: true, muted: true, autoplay: true });
  result.playsInline = true;
  const beside = driving ? screen(driver(driving, result, request), "Driver") : screen(still(source), "Portrait");
  const { width, height, frames, duration } = summary;
  const length = duration ? `${frames} frames, ${duration.toFixed(1)} s` : null;
  const facts = [`${width}×${height}`, length, size(animation.bytes)].filter(Boolean).join(" · ");
  return [
    make("div", { className: "pair" }, beside, screen(result, "Result")),
    make("div", { className: "actions" }, download(animation, "primary"), make("span", { className: "hint" }, facts)),
  ];
}

/** `use(file)` makes the take the clip. */
export function showTake({ files: { take } }, use) {
  const video = make("video", { src: fileUrl(take), controls: true, playsInline: true });
  const actions = [button("Use as the clip", () => use(take), { className: "primary" }), download(take)];
  return [
    make("div", { className: "pair" }, screen(video, "Take")),
    make("div", { className: "actions" }, ...actions, make("span", { className: "hint" }, size(take.bytes))),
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

/** It follows the result. Of what the browser can't play, the first frame is shown. */
function driver(file, result, { options: { start = 0 } = {} }) {
  const video = make("video", { src: fileUrl(file), muted: true, playsInline: true, preload: "auto" });
  video.onerror = () => video.replaceWith(still(file));
  video.onloadedmetadata = () => video.videoWidth || video.onerror();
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
