// What is shown is all in the address: #/VIEW/SUBJECT?PARAMETERS.

import { takeTokenFromLink } from "./session.js";
import { store } from "./ui.js";

function current() {
  takeTokenFromLink();
  const [, view, subject, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash);
  return {
    view: view || "overview",
    subject: decoded(subject),
    params: Object.fromEntries(new URLSearchParams(query)),
  };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export const route = store(current());
addEventListener("hashchange", () => route.set(current()));

/** Leaves out what is empty, and repeats the name for a list. */
export function queryString(params) {
  const pairs = Object.entries(params ?? {}).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value || value === 0 ? [[name, value]] : [])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export function link(view, subject, params) {
  const path = subject ? `/${encodeURIComponent(subject).replaceAll("%3A", ":")}` : "";
  return `#/${view}${path}${queryString(params)}`;
}

export function go(address) {
  location.hash = address;
}

/** With `replace`, as while typing, it makes no step for the Back button. */
export function setParams(changes, { replace = false } = {}) {
  const { view, subject, params } = route.get();
  const address = link(view, subject, { ...params, ...changes });
  history[replace ? "replaceState" : "pushState"](null, "", address);
  route.set(current());
}
