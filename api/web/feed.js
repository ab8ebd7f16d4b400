// The live feed. A browser opens only six connections to a server, so the tabs that have the same key share one:
// the tab that connected last reads the feed, and passes each frame on to the others.

import { call, events, ROOT } from "./server.js";
import { viewer } from "./viewer.js";

const RETRY_MS = 1000;
const TAKE_OVER_MS = 2000;
const SILENCE_MS = 10_000;

export class Feed {
  #channel = new BroadcastChannel(`slotwise ${ROOT} ${viewer.owner}`);
  #connection = null;
  #began = 0;
  #timer;
  #onFrame;
  #onLoss;

  /** `onLoss()` is told of each connection that fails or ends. It is tried again until the feed is closed. */
  constructor(onFrame, onLoss) {
    this.#onFrame = onFrame;
    this.#onLoss = onLoss;
    this.#channel.onmessage = ({ data }) => this.#hear(data);
    this.#connect();
  }

  close() {
    this.#channel.close();
    this.#disconnect();
  }

  #disconnect() {
    clearTimeout(this.#timer);
    this.#connection?.abort();
    this.#connection = null;
  }

  #after(ms, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, ms);
  }

  #hear({ began, frame }) {
    if (this.#connection && began < this.#began) return;
    this.#disconnect();
    this.#after(TAKE_OVER_MS, () => this.#connect());
    this.#onFrame(frame);
  }

  async #connect() {
    const mine = (this.#connection = new AbortController());
    // The fraction breaks a tie between tabs that are restored together.
    this.#began = Date.now() + Math.random();
    // A connection that died without a word would otherwise look live for ever.
    const watch = () => this.#after(SILENCE_MS, () => mine.abort());
    watch();
    try {
      for await (const frame of events(await call("GET", "slots/live", { signal: mine.signal }))) {
        if (this.#connection !== mine) return;
        watch();
        this.#channel.postMessage({ began: this.#began, frame });
        this.#onFrame(frame);
      }
    } catch (error) {
      // Anything but a network's or a server's failure is a fault of the page's own.
      if (error instanceof TypeError) reportError(error);
    }
    if (this.#connection !== mine) return;
    this.#disconnect();
    this.#after(RETRY_MS, () => this.#connect());
    this.#onLoss();
  }
}
