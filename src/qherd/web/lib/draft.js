// What is in the submit form. It lasts until signing out, so that a refused job can be mended.

import { token } from "./session.js";
import { store } from "./ui.js";

export const TIME_UNITS = { minutes: 60, hours: 3600, days: 86_400 };
export const SIZE_UNITS = { MB: 2 ** 20, GB: 2 ** 30, TB: 2 ** 40 };

const BLANK = { script: "#!/bin/bash\n", time_unit: "hours", memory_unit: "GB" };

export const draft = store(BLANK);

/** The server makes one job for each key, so an unchanged form can be sent again safely. */
export function edit(changes) {
  const random = crypto.getRandomValues(new Uint32Array(4));
  draft.set({ ...draft.get(), ...changes, key: `page-${[...random].map((n) => n.toString(36)).join("")}` });
}

export const freshKey = () => edit({});
freshKey();
token.follow(() => {
  draft.set(BLANK);
  freshKey();
});

export function requestOf(values) {
  const text = (name) => values[name]?.trim() || undefined;
  const number = (name, unit = 1) => (text(name) ? Math.ceil(Number(values[name]) * unit) : undefined);
  const each = (names, read) => Object.fromEntries(names.split(" ").map((name) => [name, read(name)]));
  return {
    ...each("key name queue account array class chdir script_name", text),
    ...each("cpus gpus nodes", number),
    clusters: [values.cluster],
    script: values.script,
    time: number("time", TIME_UNITS[values.time_unit]),
    memory: number("memory", SIZE_UNITS[values.memory_unit]),
    after: text("after")?.split(/[\s,]+/).filter(Boolean),
    env: Object.fromEntries((values.env ?? "").split("\n").filter((line) => line.trim()).map(variable)),
  };
}

function variable(line) {
  const [, name, value] = /^\s*([^=]+)=(.*)$/.exec(line) ?? [];
  if (!name) throw new Error(`write the variable “${line}” as NAME=value`);
  return [name, value];
}
