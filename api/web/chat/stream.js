// Reading a reply from one of the server's resumable streams, through reloads and broken connections.

import { sleep } from "../dom.js";
import { BROKEN, call, Disconnection, events, Refusal } from "../server.js";

const RETRY_MS = 1000;
/** The model is still loading, or a proxy cannot reach the server. */
const PASSING = [502, 503, 504];
const EXPIRED = "The reply was interrupted, and the server no longer has the rest of it.";

const pathOf = (name) => `v1/stream?${new URLSearchParams({ conv_id: name })}`;

/** If the server cannot be told, there is nothing more that the page can do. */
export function cancelStream(name) {
  call("DELETE", pathOf(name)).catch(() => {});
}

/** Writes a stream into its reply. */
export class StreamReader {
  /** The server's latest `prompt_progress`. */
  progress = null;
  reconnecting = false;
  #reply;
  #signal;
  #onChunk;

  constructor(reply, signal, onChunk) {
    this.#reply = reply;
    this.#signal = signal;
    this.#onChunk = onChunk;
  }

  /** Starts the stream. Returns its `finish_reason`, or throws why it has none. */
  async start(body) {
    const { name } = this.#reply.stream;
    const headers = { "X-Conversation-Id": name, "X-Request-Id": name };
    let response;
    try {
      response = await call("POST", "v1/chat/completions", { body, headers, signal: this.#signal });
    } catch (error) {
      if (!(error instanceof Disconnection)) throw error;
      // The request may have arrived all the same. That is also how a reload looks to a page that is about to go.
      await sleep(RETRY_MS);
      response = await this.#reopen().catch((second) => (second.status === 503 ? null : Promise.reject(error)));
    }
    return this.follow(response);
  }

  /** Follows a stream that has started, with the same result as `start`. */
  async follow(response = null) {
    while (true) {
      response ??= await this.#reopenPatiently();
      try {
        return await this.#read(response);
      } catch (error) {
        if (!(error instanceof Disconnection)) throw error;
      }
      response = null;
      this.reconnecting = true;
      await sleep(RETRY_MS);
    }
  }

  #reopen() {
    return call("GET", pathOf(this.#reply.stream.name), { signal: this.#signal });
  }

  async #reopenPatiently() {
    while (true) {
      try {
        return await this.#reopen();
      } catch (error) {
        if (error.status === 404) throw new Error(EXPIRED);
        if (!(error instanceof Disconnection || PASSING.includes(error.status))) throw error;
        this.reconnecting = error.status !== 503;
      }
      await sleep(RETRY_MS);
    }
  }

  /** Every connection sends the stream from its start. The reply changes only once that has caught up with it. */
  async #read(response) {
    const reply = this.#reply;
    const read = { ...reply.stream.before, calls: [] };
    let finish = null;
    this.reconnecting = false;
    for await (const chunk of events(response)) {
      if (chunk.error) throw new Refusal(chunk.error.code, chunk.error);
      const [choice] = chunk.choices;
      addDelta(read, choice.delta);
      finish ??= choice.finish_reason;
      this.progress = chunk.prompt_progress ?? this.progress;
      if (read.text.length >= reply.text.length && read.reasoning.length >= reply.reasoning.length) {
        Object.assign(reply, read);
        if (chunk.timings?.predicted_n) reply.timings = chunk.timings;
      }
      this.#onChunk();
    }
    if (!finish) throw new Disconnection(BROKEN);
    return finish;
  }
}

function addDelta(read, delta) {
  read.text += delta.content ?? "";
  read.reasoning += delta.reasoning_content ?? "";
  for (const { index, id, function: part } of delta.tool_calls ?? []) {
    read.calls[index] ??= { id, name: part.name, arguments: "" };
    read.calls[index].arguments += part.arguments ?? "";
  }
}
