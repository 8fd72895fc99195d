// Making elements. Text is always added as text, whatever it holds.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Writes a number with two decimals, or a dash for no value. */
export const figure = (value, decimals = 2) => value?.toFixed(decimals) ?? "–";

/** Turns a name such as left_ventral_DC into "Left ventral DC". */
export const readable = (name) => name.replaceAll("_", " ").replace(/^\p{Ll}/u, (first) => first.toUpperCase());

/** Whether `text` has each word of `query`, whatever their capitals, order and underscores. */
export function matches(text, query) {
  const plain = (words) => words.toLowerCase().replaceAll("_", " ");
  return plain(query).split(/\s+/).every((word) => plain(text).includes(word));
}
