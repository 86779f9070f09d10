// The session's token, which all tabs share, and what its holder may do.

import { store } from "./ui.js";

// Two servers may be under one origin, behind a proxy.
export const SCOPE = `qherd ${location.pathname}`;
const KEY = `${SCOPE} token`;

export const token = store(localStorage.getItem(KEY));
export const me = store(null);

export function setToken(value) {
  if (value) localStorage.setItem(KEY, value);
  else localStorage.removeItem(KEY);
  token.set(value);
}

/** Moves a login link's token out of the address, and so out of the tab's history. */
export function takeTokenFromLink() {
  const given = /^#token=([\w-]+)/.exec(location.hash);
  if (!given) return;
  history.replaceState(null, "", "#/");
  setToken(given[1]);
}

export const isAdministrator = () => me.get().role === "administrator";
export const maySubmit = () => isAdministrator() || me.get().role === "submitter";
export const owns = (work) => isAdministrator() || (maySubmit() && work.owner === me.get().name);

addEventListener("storage", () => token.set(localStorage.getItem(KEY)));
