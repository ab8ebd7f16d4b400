// What the page remembers of one model from frame to frame.

import { requestKey } from "./format.js";

export const WINDOW_SECONDS = 60;
const RATE_SECONDS = 2;
const MAX_ENDED = 1000;

export class History {
  /** Ended requests, newest first. */
  ended = [];
  /** `{time, generated, evaluated}` in tokens a second, oldest first. */
  rates = [];
  /** `{slot, from, to}`: when requests were seen parked. */
  parkings = [];
  #totals = [];

  take(frame, model) {
    const mine = (request) => request.model === model.name;
    this.time = frame.time;
    this.model = model;
    this.queued = frame.queued.filter(mine);
    this.#addEnded(frame.ended.filter(mine));
    this.#addRate();
    this.#addParkings();
  }

  get slots() {
    return this.model.engine?.slots ?? [];
  }

  get running() {
    return this.slots.map((slot) => slot.request).filter(Boolean);
  }

  /** `[time, milliseconds]` of each first token in the window. */
  get firstTokens() {
    return [...this.running, ...this.ended]
      .filter((request) => request.first_token_ms != null)
      .map((request) => [request.arrived + request.first_token_ms / 1000, request.first_token_ms])
      .filter(([time]) => this.inWindow(time));
  }

  inWindow(time) {
    return time > this.time - WINDOW_SECONDS;
  }

  /** From 0 at the window's start to 1 now. */
  position(time) {
    return Math.min(1, Math.max(0, 1 - (this.time - time) / WINDOW_SECONDS));
  }

  #addEnded(requests) {
    if (!requests.length) return;
    // After a reconnection the feed starts with requests that are already here.
    const fresh = new Set(requests.map(requestKey));
    this.ended = [...requests, ...this.ended.filter((old) => !fresh.has(requestKey(old)))].slice(0, MAX_ENDED);
  }

  #addRate() {
    const now = { time: this.time, generated: this.model.generated_tokens, evaluated: this.model.evaluated_tokens };
    this.#totals = [...this.#totals.filter(({ time }) => time >= this.time - RATE_SECONDS), now];
    const [then] = this.#totals;
    if (then.time >= now.time) return;
    const rate = (name) => Math.max(0, now[name] - then[name]) / (now.time - then.time);
    this.rates = this.rates.filter(({ time }) => this.inWindow(time));
    this.rates.push({ time: this.time, generated: rate("generated"), evaluated: rate("evaluated") });
  }

  #addParkings() {
    const lastFrame = this.#totals.at(-2)?.time;
    this.parkings = this.parkings.filter(({ to }) => this.inWindow(to));
    for (const { id } of this.slots.filter(({ state }) => state === "parked")) {
      const open = this.parkings.find(({ slot, to }) => slot === id && to === lastFrame);
      if (open) open.to = this.time;
      else this.parkings.push({ slot: id, from: this.time, to: this.time });
    }
  }
}
