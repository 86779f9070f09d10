// Line icons, and the badge in which each state has a shape and a word as well as a colour.

import { words } from "../lib/format.js";
import { html } from "../lib/ui.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const PATHS = {
  overview: "M2 2h5v7H2zM9 2h5v3H9zM9 7h5v7H9zM2 11h5v3H2z",
  jobs: "M5.5 4H14M5.5 8H14M5.5 12H14M2 4h.5M2 8h.5M2 12h.5",
  work: "M14 2 2 7l5 2 2 5zM14 2 7 9",
  nodes: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75H5M4.5 11.25H5",
  sharing: `${RING}M8 2v6l4.5 4M8 8h6`,
  sources: "M2 14v-3h3V7h4V3h5v11z",
  history: "M2 2v12h12M4.5 10.5l3-4 2.5 2L14 4",
  events: "M1.5 8h3l2-5 3 10 2-5h3",
  plus: "M8 3v10M3 8h10",
  theme: `${RING}M8 2v12M8 5h4.5M8 8h6M8 11h4.5`,
  keys: "M1.5 4h13v8h-13zM5 9.5h6M4.5 6.5H5M7.75 6.5h.5M11 6.5h.5",
  leave: "M6 2H2.5v12H6M6.5 8H14M11 5l3 3-3 3",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5 14 14",
  play: "M4.5 3v10L13 8z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  clock: `${RING}M8 5v3l2 1.5`,
  tick: "M3 8.5l3.5 3.5L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  barred: `${RING}M3.8 12.2l8.4-8.4`,
  warning: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.1",
  query: "M5.5 5.5A2.5 2.5 0 1 1 8 8v2M8 13v.1",
  ring: RING,
};

export function Icon({ name }) {
  return html`<svg class="icon ${name}" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
}

const LOOKS = [
  ["good", "play", "running busy"],
  ["good", "tick", "completed ok up free healthy done active"],
  ["wait", "clock", "pending waiting submitting finishing starting deploying stopping connecting"],
  ["warn", "pause", "held suspended paused drained draining frozen"],
  ["warn", "warning", "stale unsettled needs_login swapping aliens"],
  ["bad", "cross", "failed refused down unreachable lost"],
  ["bad", "clock", "timeout"],
  ["idle", "barred", "cancelled"],
  ["idle", "ring", "defined"],
];
const LOOK_OF = new Map(LOOKS.flatMap(([tone, icon, states]) => states.split(" ").map((s) => [s, [tone, icon]])));

export function Badge({ state, children }) {
  const [tone, icon] = LOOK_OF.get(state) ?? ["idle", "query"];
  return html`<span class="badge ${tone}"><${Icon} name=${icon} />${children ?? words(state)}</span>`;
}
