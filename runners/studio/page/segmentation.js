// A finished segmentation: three planes, what was found, and the files.

import { figure, make } from "../review/dom.js";
import { unpackPlanes } from "../review/slices.js";
import { OVERLAYS, Viewer } from "../review/viewer.js";
import { fileUrl, get, size } from "./api.js";
import { button } from "./widgets.js";

const ZOOM_STEP = 1.4;
const KEYS_HINT = "Scroll or ← → for slices, Page Up and Down for ten, V for the plane, + − to zoom, O for the overlay";
const SHOWN_CHOICES = "tr:not([hidden]) button";
const DOWNLOADS = {
  labels: "Labels",
  volumes: "Volumes, CSV",
  record: "Record, JSON",
  preview: "Preview, PNG",
  masks: "Masks, zip",
  masked: "Masked scan",
  meshes: "Surfaces, zip",
  rtstruct: "Contours, RTSTRUCT",
  probabilities: "Probability maps",
  slicer: "Colours for 3D Slicer",
  itksnap: "Colours for ITK-SNAP",
};

export async function showSegmentation({ files, summary }) {
  const slices = await get(`files/${files.slices.id}`);
  const planes = await unpackPlanes(slices);
  const labels = new Map(slices.labels.map((label) => [label.number, label]));
  const screen = make("div", { className: "viewer", tabIndex: 0, role: "application" });
  screen.ariaLabel = `The scan with its labels. ${KEYS_HINT}`;
  const viewer = new Viewer(screen);
  await viewer.show(planes, labels);
  const highlight = (label) => {
    viewer.highlight(label);
    if (label !== null) viewer.levels = planes.map((plane) => plane.richest(label));
  };
  const columns = [volumes(summary.volumes, labels, highlight), downloads(files)];
  return [findings(summary), screen, tools(viewer, screen, planes), make("div", { className: "columns" }, ...columns)];
}

function findings({ model, volumes, contrast, quality, intracranial_ml: ml, intracranial_absent: absent }) {
  const entries = [
    ["Model", model.name],
    ["Structures found", `${volumes.filter((row) => row.voxels).length} of ${volumes.length}`],
    ["Contrast", contrast],
    ["Quality, 0 to 1", quality?.toFixed(2)],
    ["Intracranial volume", ml && `${figure(ml, 0)} ml`],
    ["Intracranial volume", absent && `Not measured: ${absent}`, "absent"],
  ];
  const tiles = entries
    .filter(([, value]) => value)
    .map(([name, value, className = ""]) => make("div", {}, make("dt", {}, name), make("dd", { className }, value)));
  return make("dl", { className: "findings" }, ...tiles);
}

/** A row of radio buttons, of which the first is chosen. `choose` gets the index. */
function choices(label, names, choose) {
  const radios = names.map((_, index) => make("input", { type: "radio", name: label, onchange: () => choose(index) }));
  const element = make("div", { className: "switch", role: "radiogroup", ariaLabel: label });
  element.append(...radios.map((radio, index) => make("label", {}, radio, names[index])));
  radios[0].checked = true;
  return { element, radios };
}

function tools(viewer, screen, planes) {
  const overlay = choices("Overlay", OVERLAYS, (index) => (viewer.overlay = OVERLAYS[index]));
  const plane = choices("Plane", planes.map(({ name }) => name), (index) => (viewer.active = index));
  screen.onpointermove = () => (plane.radios[viewer.active].checked = true);
  const next = ({ radios }) => () => radios[(radios.findIndex((radio) => radio.checked) + 1) % radios.length].click();
  const zoom = (factor) => () => (viewer.zoom *= factor);
  const keys = {
    arrowright: () => viewer.step(1),
    arrowleft: () => viewer.step(-1),
    pageup: () => viewer.step(10),
    pagedown: () => viewer.step(-10),
    v: next(plane),
    o: next(overlay),
    "+": zoom(ZOOM_STEP),
    "=": zoom(ZOOM_STEP),
    "-": zoom(1 / ZOOM_STEP),
  };
  screen.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, key)) return;
    event.preventDefault();
    keys[key]();
  };
  const zooms = [button("−", keys["-"], { ariaLabel: "Zoom out" }), button("+", keys["+"], { ariaLabel: "Zoom in" })];
  const hint = make("span", { className: "hint keys" }, KEYS_HINT);
  const zooming = make("div", { className: "actions" }, ...zooms);
  return make("div", { className: "actions tools" }, plane.element, overlay.element, zooming, hint);
}

/** A click on a structure shows it in the viewer. The list is one stop of the Tab key, and ↑ ↓ move in it. */
function volumes(all, labels, highlight) {
  const body = make("tbody");
  for (const { label, name, ml, cut_off: cutOff } of all.filter((row) => row.voxels)) {
    const swatch = make("span", { className: "swatch" });
    swatch.style.background = labels.get(label).colour;
    const choice = button(swatch, () => {
      const chosen = choice.ariaPressed !== "true";
      for (const other of body.querySelectorAll("button")) other.ariaPressed = chosen && other === choice;
      highlight(chosen ? label : null);
    }, { ariaPressed: false, tabIndex: body.firstChild ? -1 : 0 });
    choice.append(name, cutOff ? make("small", { title: "It touches the scan's edge" }, "cut off") : "");
    body.append(make("tr", {}, make("td", {}, choice), make("td", {}, ml.toFixed(2))));
  }
  body.onkeydown = (event) => {
    const buttons = [...body.querySelectorAll(SHOWN_CHOICES)];
    const other = buttons[buttons.indexOf(event.target) + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!other) return;
    event.preventDefault();
    [event.target.tabIndex, other.tabIndex] = [-1, 0];
    other.focus();
  };
  const head = make("thead", {}, make("tr", {}, make("th", {}, "Structure"), make("th", {}, "ml")));
  const search = make("input", { type: "search", placeholder: "Find a structure", ariaLabel: "Find a structure" });
  search.oninput = () => showMatches(body, search.value);
  return card("Volumes", search, make("div", { className: "volumes" }, make("table", {}, head, body)));
}

/** Leaves the rows whose names have all the words, in any order. */
function showMatches(body, text) {
  const words = text.toLowerCase().split(/[\s_]+/);
  for (const row of body.rows) row.hidden = !words.every((word) => row.cells[0].textContent.toLowerCase().includes(word));
  body.querySelectorAll(SHOWN_CHOICES).forEach((choice, index) => (choice.tabIndex = index ? -1 : 0));
}

function downloads(files) {
  const items = Object.entries(DOWNLOADS)
    .filter(([kind]) => files[kind])
    .map(([kind, title]) => {
      const { name, bytes } = files[kind];
      const link = make("a", { href: fileUrl(files[kind]), download: name, title: name }, title);
      return make("li", {}, link, make("span", { className: "hint" }, size(bytes)));
    });
  return card("Downloads", make("ul", { className: "downloads" }, ...items));
}

const card = (title, ...content) => make("section", { className: "card" }, make("h3", {}, title), ...content);
