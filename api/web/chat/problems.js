// Why a reply failed, with advice that fits what was sent.

import { sentence } from "../format.js";
import { Disconnection } from "../server.js";

/** `history` holds the messages that were sent. */
export function explain(error, history) {
  return [sentence(error.message), advice(error, history)].filter(Boolean).join(" ");
}

function advice(error, history) {
  if (error.type === "exceed_context_size_error" || error.status === 413) return howToShorten(history);
  if (error instanceof Disconnection || [429, 502, 503, 504].includes(error.status)) return "Try again in a moment.";
  return "";
}

function howToShorten(history) {
  const question = history.findLast(({ role }) => role === "user");
  const shorten = question.attachments.length ? "send fewer or smaller files" : "write less";
  return question === history[0] ? sentence(shorten) : `Start a new chat, or ${shorten}.`;
}
