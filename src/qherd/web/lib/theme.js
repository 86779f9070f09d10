// Light or dark: the system's choice, unless the reader has made one.

import { store } from "./ui.js";

const KEY = "qherd theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const colours = new Map();

export const FONT = "Inter, system-ui, sans-serif";
export const theme = store(null);

function apply() {
  const name = localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = name;
  colours.clear();
  theme.set(name);
}

export function switchTheme() {
  const next = theme.get() === "dark" ? "light" : "dark";
  if ((next === "dark") === system.matches) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  apply();
}

/** What a colour of the style sheet is now, for a canvas. Finding out restyles the page. */
export function colour(name) {
  if (!colours.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    colours.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(name);
}

system.addEventListener("change", apply);
addEventListener("storage", apply);
apply();
