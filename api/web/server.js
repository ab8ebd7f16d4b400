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

export const apiKey = () => sessionStorage.getItem(KEY) ?? "";
export const setApiKey = (key) => sessionStorage.setItem(KEY, key);

/** Each browser has its own words for a network error, and none of them helps. */
const explained = (message) => (error) => {
  if (error.name === "TimeoutError") {
    throw new Error("No answer came. The server is stuck, or other tabs use all of the browser's connections to it.");
  }
  throw error instanceof TypeError ? new Error(message) : error;
};

/** A call without a `signal` of its own gives up after a while. */
export async function call(method, path, { body, signal = AbortSignal.timeout(ANSWER_MS) } = {}) {
  const headers = {};
  if (apiKey()) headers.Authorization = `Bearer ${apiKey()}`;
  if (body) headers["Content-Type"] = "application/json";
  const request = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(path, request).catch(explained("The server cannot be reached."));
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new Refusal(response.status, reply?.error ?? {});
}

export const BROKEN = "The connection to the server broke.";

export const get = async (path) => (await call("GET", path)).json().catch(explained(BROKEN));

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
 * For what the live feed lacks. The returned `latest(path)` gives the last `{value, error}` of that path under today's
 * key, and asks again once that is `everyMs` old.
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
    // 501: the route is turned off, and each further call would be a line in the server's log.
    if (entry.error?.status !== 501) entry.due = performance.now() + everyMs;
  }
  return (path) => {
    if (current.path !== path || current.key !== apiKey()) current = { path, key: apiKey(), due: 0 };
    if (performance.now() >= current.due) ask(current);
    return current;
  };
}
