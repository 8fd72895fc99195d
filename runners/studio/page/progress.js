// Words for how far some work is.

import { get } from "./api.js";
import { capitalised, setText } from "./widgets.js";

const POLL_MS = 400;

export function progressText({ stage, done, total, seconds_left: left }) {
  const amount = total ? ` ${Math.floor((100 * done) / total)} %` : done ? ` ${done}` : "…";
  const time = left < 90 ? `${Math.ceil(left)} s` : `${Math.round(left / 60)} min`;
  return capitalised(stage) + amount + (left ? `, about ${time} left` : "");
}

/** While `element` is to say that something is awaited, it says what the studio is busy with. */
export function showActivity(element, isAwaited) {
  setInterval(async () => {
    const [latest] = isAwaited() ? await get("activity").catch(() => []) : [];
    element.hidden = !latest || !isAwaited();
    if (latest) setText(element, progressText(latest));
  }, POLL_MS);
}
