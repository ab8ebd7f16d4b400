// Who is looking, and what the server offers them.

import { get } from "./server.js";

/** `{locked}`, and with a valid key also `{name, admin, owner, slots, usage, max_body_size, embedding_models}`. */
export let viewer = null;

/**
 * Ask the server again. If it now takes the page for somebody else, the page starts afresh, so that nothing stays of
 * what the last viewer saw. Drafts and running replies survive that, as they do any reload.
 */
export async function refreshViewer() {
  const now = await get("ui/viewer");
  if (viewer && (now.owner !== viewer.owner || now.admin !== viewer.admin)) location.reload();
  else viewer = now;
}
