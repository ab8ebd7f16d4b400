// Light or dark: as the system has it, until the viewer chooses the other.

import { byId } from "./dom.js";

const THEME = "slotwise-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const systemTheme = () => (systemIsDark.matches ? "dark" : "light");
const currentTheme = () => localStorage.getItem(THEME) ?? systemTheme();
const otherTheme = () => (currentTheme() === "dark" ? "light" : "dark");

export function startTheme() {
  byId("theme").addEventListener("click", () => {
    if (otherTheme() === systemTheme()) localStorage.removeItem(THEME);
    else localStorage.setItem(THEME, otherTheme());
    apply();
  });
  systemIsDark.addEventListener("change", apply);
  apply();
}

function apply() {
  const label = `Use the ${otherTheme()} theme`;
  document.documentElement.dataset.theme = currentTheme();
  Object.assign(byId("theme"), { ariaLabel: label, title: label });
}
