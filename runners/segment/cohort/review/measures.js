// What is measured of each scan, and where a scan lies among the like ones.

import { figure, make, readable } from "./dom.js";

const MOST_DOTS = 150; // for each measure; more would only cover each other

/** Every measure that some scan has: { name, unit, decimals, label(scan), of(scan), sorted(group) }. */
export function measuresOf({ scans, groups }) {
  const overall = [
    { name: "Quality score", unit: "", decimals: 2, of: (scan) => scan.quality },
    { name: "Intracranial volume", unit: "ml", of: (scan) => scan.intracranial },
    { name: "All labels", unit: "ml", of: (scan) => scan.ml?.reduce((a, b) => a + b, 0) },
  ].filter((measure) => scans.some((scan) => measure.of(scan) !== undefined));
  const places = groups.map(({ labels }) => new Map(labels.map(({ name }, at) => [name, at])));
  const structures = [...new Set(places.flatMap((names) => [...names.keys()]))].map((name) => ({
    name: readable(name),
    unit: "ml",
    label: (scan) => groups[scan.group]?.labels[places[scan.group].get(name)],
    of: (scan) => scan.ml?.[places[scan.group].get(name)],
  }));
  const largest = scans.reduce((most, scan) => Math.max(most, ...(scan.ml ?? [])), 0);
  const decimals = largest && largest < 1 ? 5 : 2; // a mouse's structures measure microlitres
  return [...overall, ...structures].map((measure) => {
    const known = [];
    const values = (group) => scans.filter((scan) => scan.group === group).map(measure.of);
    const sorted = (group) => (known[group] ??= values(group).filter(Number.isFinite).sort((a, b) => a - b));
    return { decimals, sorted, ...measure };
  });
}

/** Makes a table's row for one of a scan's measures, with a strip of the like scans' values. */
export function measureRow(scan, measure) {
  const [value, all] = [measure.of(scan), measure.sorted(scan.group)];
  const label = measure.label?.(scan);
  const swatch = make("i", { className: "swatch" });
  swatch.style.background = label?.colour ?? "none";
  const cut = label && scan.cut.includes(label.name) ? " (cut off by the scan's edge)" : "";
  const rank = all.filter((other) => other < value).length + 1;
  const median = (all[Math.floor((all.length - 1) / 2)] + all[Math.floor(all.length / 2)]) / 2;
  return make(
    "tr",
    { className: label && scan.unusual.includes(label.name) ? "unusual" : "" },
    make("td", {}, swatch, measure.name, make("small", {}, cut)),
    make("td", {}, figure(value, measure.decimals), make("small", { className: "unit" }, measure.unit)),
    make("td", {}, figure(median, measure.decimals)),
    make("td", {}, `${rank} of ${all.length}`),
    make("td", {}, strip(all, value)),
  );
}

function strip(sorted, own) {
  const [low, range] = [sorted[0], sorted.at(-1) - sorted[0]];
  const x = (value) => (range ? 4 + (292 * (value - low)) / range : 150).toFixed(1);
  const count = Math.min(sorted.length, MOST_DOTS);
  const picked = (_, at) => sorted[Math.round((at * (sorted.length - 1)) / (count - 1 || 1))];
  const others = Array.from({ length: count }, picked).map((value) => `M${x(value)} 4v8`);
  const element = make("span", { title: `${figure(low)} to ${figure(low + range)}` });
  element.innerHTML = `<svg viewBox="0 0 300 16" preserveAspectRatio="none">
    <path class="others" d="${others.join("")}"/><path class="own" d="M${x(own)} 0v16"/></svg>`;
  return element;
}
