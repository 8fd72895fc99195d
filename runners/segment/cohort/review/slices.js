// A scan's slices, as slices.py stores them. A page opened from disk may not fetch files, but it
// may load scripts, so each scan's are in a script that calls `voxwarpSlices`.
// A server sends the same as JSON.

const VERSION = 1;
const KEPT = 6; // scans, so that stepping back and forth is quick
const kept = new Map();

globalThis.voxwarpSlices = (stored) => (document.currentScript.stored = stored);

/** Planes for the viewer, each with `richest(label)`: the level that has most of it, if any. */
export function loadPlanes(url) {
  const planes = kept.get(url) ?? (url.endsWith(".js") ? loadScript : loadJson)(url).then(unpackPlanes);
  kept.delete(url);
  kept.set(url, planes);
  if (kept.size > KEPT) kept.delete(kept.keys().next().value);
  return planes;
}

/** Makes such planes from what `packed` in slices.py returns. */
export const unpackPlanes = (stored) => Promise.all(stored.planes.map(unpack));

const loadJson = async (url) => (await fetch(url)).json();

function loadScript(url) {
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.onload = script.onerror = () => {
      script.remove();
      if (script.stored?.version === VERSION) resolve(script.stored);
      else reject(new Error(`${url} is missing or damaged`));
    };
    script.src = url;
    document.head.append(script);
  });
}

async function unpack({ greys, labels, ...plane }) {
  const stream = blob(labels).stream().pipeThrough(new DecompressionStream("deflate"));
  const numbers = new Uint16Array(await new Response(stream).arrayBuffer());
  const size = plane.width * plane.height;
  const at = (level) => numbers.subarray(level * size, (level + 1) * size);
  return {
    ...plane,
    count: greys.length,
    load: async (level) => ({
      grey: await createImageBitmap(blob(greys[level], "image/jpeg")),
      labels: at(level),
    }),
    richest(label) {
      const areas = greys.map((_, level) => at(level).reduce((n, own) => n + (own === label), 0));
      const most = Math.max(...areas);
      return most ? areas.indexOf(most) : undefined;
    },
  };
}

function blob(base64, type = "") {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Blob([bytes], { type });
}
