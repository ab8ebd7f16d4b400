// The theme, and the dialog that takes an API key.

import { byId, setText } from "./dom.js";
import { apiKey, setApiKey } from "./server.js";

const THEME = "slotwise-theme";

export function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const other = () => ((localStorage.getItem(THEME) ?? systemTheme()) === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system";
    byId("theme").textContent = other() === "dark" ? "Dark" : "Light";
    byId("theme").ariaLabel = `Use the ${other()} theme`;
  };
  byId("theme").addEventListener("click", () => {
    if (other() === systemTheme()) localStorage.removeItem(THEME);
    else localStorage.setItem(THEME, other());
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}

export function showViewer(viewer) {
  setText(byId("open-key"), viewer?.name ? `Key: ${viewer.name}` : "API key");
  byId("own-only").hidden = viewer?.admin ?? true;
}

export function askForKey(reason = "") {
  byId("key-reason").textContent = `${reason} The key is kept in this tab only.`.trim();
  byId("key").value = apiKey();
  byId("key-dialog").showModal();
  byId("key").select();
}

export function startKeyDialog(onChange) {
  byId("open-key").addEventListener("click", () => askForKey());
  byId("close-key").addEventListener("click", () => byId("key-dialog").close());
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    setApiKey(byId("key").value.trim());
    byId("key-dialog").close();
    onChange();
  });
}
