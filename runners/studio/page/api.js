// The studio's routes. A failure is an Error whose message is the line to show.

const UNREACHABLE = "The studio does not answer. Is `voxwarp studio` still running?";
const OUTDATED = "The studio has been started anew. Open the address that it printed.";

export async function request(path, settings) {
  const response = await fetch(`/api/${path}`, settings).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error(OUTDATED);
  const { error = response.statusText } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

export const get = async (path, settings) => (await request(path, settings)).json();

/** The settings with which `request` and `get` post JSON. */
export const posting = (body, headers) => ({
  method: "POST",
  headers: { "Content-Type": "application/json", ...headers },
  body: JSON.stringify(body),
});

/** Opens a socket. `said` gets each Blob or parsed text, and `failed` an error that ends it. */
export function openSocket(path, said, failed) {
  const socket = new WebSocket(`ws://${location.host}/api/${path}`);
  socket.onclose = () => failed(new Error(UNREACHABLE));
  socket.onmessage = ({ data }) => {
    const message = data instanceof Blob ? data : JSON.parse(data);
    return message.error ? failed(new Error(message.error)) : said(message);
  };
  return socket;
}

export const fileUrl = (file) => `/api/files/${file.id}`;

/** What `GET /api/studio` says. */
export const studio = await get("studio");

export function upload(file, signal) {
  if (file.size > studio.max_upload_bytes) {
    throw new Error(`${file.name}: is larger than the limit of ${size(studio.max_upload_bytes)}`);
  }
  return get(`files?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file, signal });
}

export function size(bytes) {
  if (bytes >= 1e9) return `${Number((bytes / 1e9).toFixed(1))} GB`;
  return bytes >= 1e6 ? `${(bytes / 1e6).toFixed(1)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}
