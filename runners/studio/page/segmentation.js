// A finished segmentation: three planes, what was found, and the files.

import { figure, make, matchesStructure } from "../review/dom.js";
import { unpackPlanes } from "../review/slices.js";
import { OVERLAYS, Viewer } from "../review/viewer.js";
import { fileUrl, get, size } from "./api.js";
import { button } from "./widgets.js";

const ZOOM_STEP = 1.4;
const KEYS_HINT = "Scroll or ← → for slices, Page Up and Down for ten, V for the plane, + − to zoom, O for the overlay";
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
  const highlight = (label, pointed) => {
    viewer.highlight(label);
    if (label !== null && pointed) screen.scrollIntoView({ block: "nearest" });
  };
  const columns = [volumes(summary.volumes, slices.totals ?? [], labels, highlight), downloads(files)];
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
  const overlay = choices("Overlay", OVERLAYS, (index) => viewer.change({ overlay: OVERLAYS[index] }));
  const plane = choices("Plane", planes.map(({ name }) => name), (active) => viewer.change({ active }));
  screen.onpointermove = () => (plane.radios[viewer.look.active].checked = true);
  const next = ({ radios }) => () => radios[(radios.findIndex((radio) => radio.checked) + 1) % radios.length].click();
  const zoom = (factor) => () => viewer.zoomBy(factor);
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

/** Choosing a structure shows it in the viewer, and a second click shows all again. */
function volumes(structures, totals, labels, highlight) {
  let chosen = null;
  const choose = (label, pointed) => {
    highlight((chosen = label), pointed);
    for (const radio of table.querySelectorAll("input")) radio.checked = radio.value === String(label);
  };
  const swatch = ({ label }) => {
    const radio = make("input", { type: "radio", name: "structure", value: label, className: "swatch" });
    radio.style.background = labels.get(label).colour;
    radio.onclick = ({ detail }) => choose(chosen === label ? null : label, detail > 0);
    return radio;
  };
  const bodies = [
    make("tbody", {}, ...structures.filter(({ voxels }) => voxels).map((entry) => row(entry, swatch(entry)))),
    make("tbody", { hidden: true }, ...totals.map((entry) => row(entry, ""))),
  ];
  const head = make("thead", {}, make("tr", {}, make("th", {}, "Name"), make("th", {}, "ml")));
  const table = make("table", {}, head, ...bodies);
  const count = make("p", { className: "hint", role: "status" });
  const search = make("input", { type: "search", placeholder: "Find a structure", ariaLabel: "Find a structure" });
  search.oninput = () => {
    const rows = [...bodies.find(({ hidden }) => !hidden).rows];
    for (const row of rows) row.hidden = !matchesStructure(row.dataset.name, search.value);
    count.textContent = search.value ? `${rows.filter(({ hidden }) => !hidden).length} of ${rows.length} match` : "";
    if (table.querySelector("tr[hidden] :checked")) choose(null); // Else the Tab key would skip the list.
  };
  const lists = choices("List", ["structures", "totals"], (shown) => {
    bodies.forEach((body, index) => (body.hidden = index !== shown));
    search.oninput();
  });
  const finding = make("div", { className: "actions finding" }, search, totals.length ? lists.element : "");
  return card("Volumes", finding, make("div", { className: "volumes" }, table), count);
}

function row({ name, ml, cut_off: cutOff }, swatch) {
  const edge = cutOff ? make("small", { title: "It touches the scan's edge" }, "cut off") : "";
  const element = make("tr", {}, make("td", {}, make("label", {}, swatch, name, edge)), make("td", {}, figure(ml)));
  element.dataset.name = name;
  return element;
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
