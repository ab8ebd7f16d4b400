// What the page remembers of one model from frame to frame.

import { requestKey } from "../format.js";

export const WINDOW_SECONDS = 60;
const RATE_SECONDS = 2;
const MAX_ENDED = 1000;
const COUNTS = ["cached_tokens", "evaluated_tokens", "generated_tokens", "waiting"];

export class History {
  /** Ended requests, newest first. */
  ended = [];
  /** `{time, generated, evaluated}` in tokens a second, oldest first. */
  rates = [];
  /** `{slot, tone, request, from, to}`: what each slot was seen doing. `request` is null if it is another key's. */
  spans = [];
  /** The keys of the requests that were set aside. Their own times do not say when they had which slot. */
  interrupted = new Set();
  #totals = [];

  /** `entries` are the frame's models that share one engine. The first has that engine. */
  take(frame, entries) {
    const names = entries.map(({ name }) => name);
    const mine = (request) => names.includes(request.model);
    const before = this.model ? this.running : [];
    // The totals of a name that joins would look like a burst of tokens.
    if (names.length !== this.names?.length) this.#totals = [];
    this.names = names;
    this.time = frame.time;
    this.viewer = frame.viewer;
    this.model = { ...entries[0] };
    for (const field of COUNTS) this.model[field] = entries.reduce((sum, entry) => sum + entry[field], 0);
    this.queued = frame.queued.filter(mine);
    // One that was refused before its model was known is shown with every model.
    this.#addEnded(frame.ended.filter((request) => mine(request) || !request.model));
    this.#addRate();
    this.#addSpans();
    this.#addInterrupted(before);
  }

  get slots() {
    return this.model.engine?.slots ?? [];
  }

  /** Other keys' requests count too. */
  get waiting() {
    return this.model.waiting + (this.model.engine?.queued ?? 0);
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

  #addSpans() {
    const lastFrame = this.#totals.at(-2)?.time;
    this.spans = this.spans.filter(({ to }) => this.inWindow(to));
    const open = new Map(this.spans.filter(({ to }) => to === lastFrame).map((span) => [span.slot, span]));
    for (const { id, state, request } of this.slots.filter(({ state }) => state !== "idle")) {
      const span = open.get(id);
      if (span?.tone === state && span.request?.job === request?.job) span.to = this.time;
      else this.spans.push({ slot: id, tone: state, request, from: lastFrame ?? this.time, to: this.time });
    }
  }

  /** `before` ran in the last frame. One that is no longer in that slot, and did not end there, was set aside. */
  #addInterrupted(before) {
    const requests = [...this.running, ...this.ended];
    const left = (old) => !requests.some(({ job, slot }) => job === old.job && slot === old.slot);
    const found = [...before.filter(left), ...this.queued.filter((request) => request.set_aside)];
    if (found.length) this.interrupted = new Set([...this.interrupted, ...found.map(requestKey)].slice(-MAX_ENDED));
  }
}
