// Choosing among a portrait's faces: by its picture under the portrait, or by its box on the stage.

import { byId, make } from "../review/dom.js";
import { button } from "./widgets.js";

const THUMBNAIL_SIDE = 96;

/** `portrait` has `boxes`, the `width` and `height` that they count in, and a `picture` to draw. */
export function offerFaces(portrait, choose) {
  const boxes = portrait.boxes.length > 1 ? portrait.boxes : [];
  const choices = (draw) => boxes.map((box, index) => draw(portrait, box, index + 1, () => choose(index + 1)));
  byId("face-choice").replaceChildren(...choices(thumbnail));
  byId("faces").replaceChildren(...choices(outline));
}

export function markFace(number) {
  for (const group of [byId("face-choice"), byId("faces")]) {
    [...group.children].forEach((element, index) => (element.ariaPressed = index + 1 === number));
  }
}

function thumbnail({ picture, width }, [left, top, right, bottom], number, choose) {
  const canvas = make("canvas", { width: THUMBNAIL_SIDE, height: THUMBNAIL_SIDE });
  const side = 1.3 * Math.max(right - left, bottom - top);
  const square = [(left + right - side) / 2, (top + bottom - side) / 2, side, side];
  const source = square.map((pixels) => (pixels * picture.width) / width);
  canvas.getContext("2d").drawImage(picture, ...source, 0, 0, THUMBNAIL_SIDE, THUMBNAIL_SIDE);
  return button(canvas, choose, { ariaLabel: `Face ${number}` });
}

function outline({ width, height }, [left, top, right, bottom], number, choose) {
  const element = button(make("span", {}, number), choose, { tabIndex: -1 });
  Object.assign(element.style, {
    left: `${(100 * left) / width}%`,
    top: `${(100 * top) / height}%`,
    width: `${(100 * (right - left)) / width}%`,
    height: `${(100 * (bottom - top)) / height}%`,
  });
  return element;
}
