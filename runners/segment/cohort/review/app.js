// The review page: a list of scans, and the chosen one's slices, measures and rating.

import { byId, figure, make, matches, matchesStructure, readable } from "./dom.js";
import { measureRow, measuresOf } from "./measures.js";
import { BrowserRatings, FolderRatings } from "./ratings.js";
import { loadPlanes } from "./slices.js";
import { OVERLAYS, Viewer } from "./viewer.js";

const ROW_PX = 28; // as in page.css

const cohort = JSON.parse(byId("cohort").textContent);
const { scans, groups } = cohort; // the scans come with the most urgent first
const measures = measuresOf(cohort);
const viewer = new Viewer(byId("viewer"));
const ratings = new (cohort.served ? FolderRatings : BrowserRatings)(cohort, (isFirst) => {
  if (isFirst) relist(); // The list may be filtered by rating.
  showRating();
});
const list = byId("list");
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

let listed = scans;
let current;
let structure; // the measure whose label is highlighted

// The list

const chosenMeasure = () => measures[byId("measure").selectedIndex];

function listRow(scan) {
  const { rating } = ratings.get(scan);
  const row = make(
    "div",
    { className: "row", role: "option", ariaSelected: String(scan === current) },
    make("span", { className: `status ${scan.status}` }, scan.status),
    make("span", { className: "name", title: `${scan.name} ${scan.model}` }, make("bdi", {}, scan.name)),
    make("span", {}, figure(chosenMeasure()?.of(scan), chosenMeasure()?.decimals)),
    make("span", { className: `rating ${rating}` }, rating),
  );
  row.addEventListener("pointerdown", () => choose(scan));
  return row;
}

/** Makes elements only for the rows in view, so that the list's length costs nothing. */
function drawList() {
  const rows = list.firstChild;
  rows.style.height = `${listed.length * ROW_PX}px`;
  const first = Math.floor(list.scrollTop / ROW_PX);
  rows.style.paddingTop = `${first * ROW_PX}px`;
  rows.replaceChildren(...listed.slice(first, first + list.clientHeight / ROW_PX + 2).map(listRow));
}

function scrollToCurrent() {
  const top = Math.max(listed.indexOf(current), 0) * ROW_PX;
  list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_PX - list.clientHeight), top);
  drawList();
}

function passesFilters(scan) {
  const [status, rating, group] = ["status", "rating", "group"].map((id) => byId(id).value);
  const [least, most] = ["least", "most"].map((id) => byId(id).valueAsNumber);
  const value = chosenMeasure()?.of(scan);
  return (
    (!status || scan.status === status) &&
    (!rating || (ratings.get(scan).rating || "unrated") === rating) &&
    (!group || scan.group === Number(group)) &&
    (Number.isNaN(least) || value >= least) &&
    (Number.isNaN(most) || value <= most) &&
    matches(scan.name, byId("search").value)
  );
}

function relist() {
  const order = byId("order").value;
  listed = scans.filter(passesFilters);
  if (order === "name") listed.sort((a, b) => byName(a.name, b.name));
  if (order === "rising" || order === "falling") {
    const [sign, measure] = [order === "rising" ? 1 : -1, chosenMeasure()];
    const key = (scan) => sign * (measure?.of(scan) ?? sign * Number.MAX_VALUE);
    listed.sort((a, b) => key(a) - key(b));
  }
  drawList();
  remember();
  byId("count").textContent = `${listed.length} of ${scans.length} listed`;
  if (listed.length && !listed.includes(current)) choose(listed[0]);
  else scrollToCurrent();
}

const move = (by) => choose(listed[listed.indexOf(current) + by]);

function goToUnrated() {
  const at = listed.indexOf(current);
  choose([...listed.slice(at + 1), ...listed.slice(0, at)].find((scan) => !ratings.get(scan).rating));
}

/** The page restores its filters itself: a browser would do so after the list is drawn. */
function remember() {
  const filters = Object.fromEntries([...byId("filters").elements].map(({ id, value }) => [id, value]));
  history.replaceState(filters, "", `#${current.id}`);
}

// The chosen scan

function choose(scan) {
  if (!scan) return;
  current = scan;
  remember();
  const group = groups[scan.group];
  const links = ["labels", "record"].filter((kind) => scan.links[kind]);
  byId("name").textContent = scan.name;
  byId("about").replaceChildren(
    make("span", { className: `status ${scan.status}` }, scan.status),
    group?.title ?? "",
    ...links.map((kind) => make("a", { href: scan.links[kind] }, kind)),
  );
  byId("notes").className = scan.status;
  byId("notes").replaceChildren(...scan.notes.map((note) => make("li", {}, note)));
  byId("peers").textContent = group?.judged ?? "";
  scrollToCurrent();
  showRating();
  showMeasures();
  showSlices(scan);
}

function showMeasures() {
  const rows = measures
    .filter((measure) => measure.of(current) !== undefined && matchesStructure(measure.name, byId("structure").value))
    .map((measure) => {
      const row = measureRow(current, measure);
      row.ariaSelected = String(measure === structure);
      if (measure.label) row.addEventListener("click", () => pickStructure(measure));
      return row;
    });
  const unusual = (row) => Number(row.classList.contains("unusual"));
  byId("measures").replaceChildren(...rows.sort((a, b) => unusual(b) - unusual(a)));
  byId("standing").hidden = !current.ml;
}

async function showSlices(scan) {
  const main = byId("scan");
  main.ariaBusy = "true";
  viewer.show([]); // never one scan's slices under another's name
  const planes = scan.links.slices ? await loadPlanes(scan.links.slices).catch(() => []) : [];
  if (scan !== current) return;
  byId("viewer").hidden = byId("tools").hidden = !planes.length;
  byId("instead").hidden = planes.length > 0 || scan.status === "failed";
  const preview = !planes.length && scan.links.preview;
  byId("preview").replaceChildren(preview ? make("img", { src: preview, alt: "Three planes" }) : "");
  const labels = groups[scan.group]?.labels ?? [];
  const named = labels.map((label) => [label.number, { ...label, name: readable(label.name) }]);
  const shown = viewer.show(planes, new Map(named));
  goToStructure();
  await shown;
  if (scan !== current) return;
  main.ariaBusy = "false";
  const next = listed[listed.indexOf(scan) + 1]?.links.slices;
  if (next) loadPlanes(next).catch(() => {}); // it is reported when that scan is chosen
}

function pickStructure(measure) {
  structure = measure === structure ? undefined : measure;
  showMeasures();
  goToStructure();
  if (structure) byId("viewer").scrollIntoView({ block: "nearest" }); // on a phone, it is far above
}

const goToStructure = () => viewer.highlight(structure?.label(current)?.number ?? null);

/** Of the buttons that have `data-KIND`, shows the one with this value as pressed. */
function press(kind, value) {
  for (const button of document.querySelectorAll(`[data-${kind}]`)) {
    button.ariaPressed = String(button.dataset[kind] === value);
  }
}

function setOverlay(overlay) {
  viewer.change({ overlay });
  press("overlay", overlay);
}

// Ratings

function rate(rating) {
  ratings.rate(current, rating);
  showRating();
}

function showRating() {
  if (!current) return;
  const { rating, note, outdated } = ratings.get(current);
  if (byId("note").value !== note) byId("note").value = note;
  press("rating", rating);
  const redone = outdated ? `Rated ${outdated} before these labels were made or edited.` : "";
  byId("caution").textContent = ratings.trouble || redone;
  const rated = scans.filter((scan) => ratings.get(scan).rating).length;
  byId("rated").textContent = `${rated} of ${scans.length} rated`;
  drawList();
}

function exportRatings() {
  const sorted = [...scans].sort((a, b) => byName(a.name, b.name));
  const file = new Blob([ratings.csv(sorted)], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: "ratings.csv" }).click();
}

// Keys and controls

const KEYS = {
  arrowdown: () => move(1),
  arrowup: () => move(-1),
  j: () => move(1),
  k: () => move(-1),
  arrowright: () => viewer.step(1),
  arrowleft: () => viewer.step(-1),
  v: () => viewer.change({ active: (viewer.look.active + 1) % 3 }),
  o: () => setOverlay(OVERLAYS[(OVERLAYS.indexOf(viewer.look.overlay) + 1) % OVERLAYS.length]),
  "+": () => viewer.zoomBy(1.4),
  "=": () => viewer.zoomBy(1.4),
  "-": () => viewer.zoomBy(1 / 1.4),
  0: () => viewer.change({ zoom: 1 }),
  p: () => rate("pass"),
  f: () => rate("fail"),
  u: () => rate("unsure"),
  x: () => rate(""),
  n: () => byId("note").focus(),
  enter: goToUnrated,
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, select")) {
    if (key === "escape" || key === "enter") event.target.blur();
  } else if (key === "enter" && event.target.matches("a, button")) {
    return; // it was reached with Tab, and Enter presses it
  } else if (current && Object.hasOwn(KEYS, key) && !(event.repeat && "pfu".includes(key))) {
    event.preventDefault();
    KEYS[key]();
  }
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const { overlay, rating, key } = button?.dataset ?? {};
  if (event.detail) button?.blur(); // so that Enter goes on after a click
  if (overlay) setOverlay(overlay);
  if (rating) rate(rating);
  if (key) KEYS[key]();
});

list.addEventListener("scroll", drawList);
new ResizeObserver(drawList).observe(list);
byId("filters").addEventListener("input", relist);
byId("filters").addEventListener("change", ({ target }) => {
  if (target.matches("select:hover")) target.blur(); // so that the keys rate again
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("structure").addEventListener("input", showMeasures);
byId("export").addEventListener("click", exportRatings);
byId("note").addEventListener("input", ({ target }) => {
  ratings.annotate(current, target.value);
  showRating();
});

byId("measure").append(...measures.map(({ name }) => make("option", {}, name)));
byId("group").append(...groups.map(({ title }, value) => make("option", { value }, title)));
byId("group").parentElement.hidden = groups.length < 2;
byId("keeping").textContent = cohort.served
  ? "Saved into the folder as you go"
  : "Kept in this browser: export them into the folder, or use voxwarp review";
for (const control of byId("filters").elements) {
  control.value = history.state?.[control.id] ?? control.value;
  if (control.selectedIndex === -1) control.selectedIndex = 0;
}
setOverlay(viewer.look.overlay);
if (scans.length) {
  choose(scans.find((scan) => `#${scan.id}` === location.hash) ?? scans[0]);
  relist();
}
