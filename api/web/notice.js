// The banner under the page's header.

import { byId, setText } from "./dom.js";

export function startNotice() {
  byId("dismiss").addEventListener("click", () => (byId("notice").hidden = true));
}

export function showNotice(text) {
  byId("notice").hidden = false;
  setText(byId("notice-text"), text);
}

/** Takes the banner away if it still says this. */
export function withdrawNotice(text) {
  if (byId("notice-text").textContent === text) byId("notice").hidden = true;
}
