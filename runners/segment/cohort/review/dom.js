// Making elements. Text is always added as text, whatever it holds.

const SPELT_OUT = { ctx: "cortex", lh: "left", rh: "right" }; // FreeSurfer's short words

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Writes a number with two decimals, or a dash for no value. */
export const figure = (value, decimals = 2) => value?.toFixed(decimals) ?? "–";

/** Turns left_ventral_DC into "Left ventral DC". A code such as ctx-lh-cuneus stays as it is. */
export const readable = (name) =>
  name.replaceAll("_", " ").replace(/^\p{Ll}(?!\w*-)/u, (first) => first.toUpperCase());

/** Whether `text` has each word of `query`, whatever their capitals, order and underscores. */
export function matches(text, query) {
  const plain = (words) => words.toLowerCase().replaceAll("_", " ");
  return plain(query).split(/\s+/).every((word) => plain(text).includes(word));
}

/** "left superior frontal" finds ctx-lh-superiorfrontal, and so does a part of that name as it is. */
export function matchesStructure(name, query) {
  return matches(`${name} ${name.replace(/\b(ctx|lh|rh)\b/g, (short) => SPELT_OUT[short])}`, query);
}
