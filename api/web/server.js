// Talking to the server. Paths are relative, so the page also works under a proxy's prefix.

/** One host can have several servers, each under a prefix of its own. */
export const ROOT = new URL(".", location).pathname;
const KEY = `slotwise-api-key ${ROOT}`;
const ANSWER_MS = 10_000;

/** `status` is the HTTP status, and `type` the error's type in the body. */
export class Refusal extends Error {
  constructor(status, { message = `The server answered ${status}.`, type } = {}) {
    super(message);
    Object.assign(this, { status, type });
  }
}

/** The server could not be reached, or the connection ended before its answer did. */
export class Disconnection extends Error {}

export const BROKEN = "The connection to the server broke.";

/** Read once, so that a key which is entered in another tab never applies to this tab's conversations. */
export const apiKey = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";

export const keyIsRemembered = () => localStorage.getItem(KEY) === apiKey;

/** The key applies from the page's next load: in this tab alone, unless it is remembered. */
export function storeApiKey(key, { remember }) {
  if (keyIsRemembered()) localStorage.removeItem(KEY);
  sessionStorage.removeItem(KEY);
  if (key) (remember ? localStorage : sessionStorage).setItem(KEY, key);
}

/** Each browser has its own words for a network error, and none of them helps. */
const explained = (message) => (error) => {
  if (error.name === "TimeoutError") {
    throw new Disconnection("No answer came. The server is stuck, or the browser's connections to it are all in use.");
  }
  throw error instanceof TypeError ? new Disconnection(message) : error;
};

/** A call without a `signal` of its own gives up after a while. */
export async function call(method, path, options = {}) {
  const { body, key = apiKey, signal = AbortSignal.timeout(ANSWER_MS) } = options;
  const headers = { ...options.headers };
  if (key) headers.Authorization = `Bearer ${key}`;
  if (body) headers["Content-Type"] = "application/json";
  const request = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(path, request).catch(explained("The server cannot be reached."));
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new Refusal(response.status, reply?.error ?? {});
}

export async function get(path, options) {
  const response = await call("GET", path, options);
  return response.json().catch(explained(BROKEN));
}

/** The JSON of each server-sent event. EventSource can neither send a key nor POST. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(explained(BROKEN));
  let partial = "";
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const lines = (partial + chunk.value).split("\n");
    partial = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
  }
}

/**
 * For what the live feed lacks. The returned `latest(path)` gives the last `{value, error}` of that path,
 * and asks again once that is `everyMs` old.
 */
export function polled(everyMs) {
  let current = {};
  async function ask(entry) {
    entry.due = Infinity;
    try {
      Object.assign(entry, { value: await get(entry.path), error: null });
    } catch (error) {
      entry.error = error;
    }
    entry.due = performance.now() + everyMs;
  }
  return (path) => {
    if (current.path !== path) current = { path, due: 0 };
    if (performance.now() >= current.due) ask(current);
    return current;
  };
}
