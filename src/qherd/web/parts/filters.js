// Controls whose values are parameters in the address.

import { useData } from "../lib/data.js";
import { status } from "../lib/live.js";
import { route, setParams } from "../lib/route.js";
import { html, useEffect, useLayoutEffect, useRef, useState, useStore } from "../lib/ui.js";
import { Icon } from "./icons.js";

const TYPING_PAUSE = 120;

export function Search({ name = "search", label }) {
  const value = useStore(route).params[name] ?? "";
  const [text, setText] = useState(value);
  const typing = useRef({});
  useLayoutEffect(() => void (value !== typing.current.sent && setText(value)), [value]);
  useEffect(() => () => clearTimeout(typing.current.timer), []);
  const onInput = ({ target: { value: typed } }) => {
    setText(typed);
    clearTimeout(typing.current.timer);
    typing.current.timer = setTimeout(() => {
      typing.current.sent = typed;
      setParams({ [name]: typed }, { replace: true });
      requestAnimationFrame(() => (typing.current.sent = null));
    }, TYPING_PAUSE);
  };
  return html`<label class="search">
    <${Icon} name="search" />
    <input type="search" aria-label=${label} placeholder=${label} maxlength="200" value=${text} onInput=${onInput} />
  </label>`;
}

/** `options` pairs each value with its label. One that only the address has is shown too. */
export function Choose({ name, label, options, clears = {} }) {
  const value = useStore(route).params[name] ?? "";
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  const onChange = (event) => setParams({ ...clears, [name]: event.target.value });
  return html`<select aria-label=${label} class=${value && "is-set"} value=${value} onChange=${onChange}>
    ${all.map(([own, text]) => html`<option key=${own} value=${own}>${text}</option>`)}
  </select>`;
}

export function Switch({ name, label, options, clears = {} }) {
  const value = useStore(route).params[name] ?? "";
  const button = ([own, text]) =>
    html`<button aria-pressed=${own === value} onClick=${() => setParams({ ...clears, [name]: own })}>${text}</button>`;
  return html`<div class="switch" role="group" aria-label=${label}>${options.map(button)}</div>`;
}

export function Chip({ name, children }) {
  return html`<button class="chip" title="Remove this filter" onClick=${() => setParams({ [name]: null })}>
    ${children}<${Icon} name="cross" />
  </button>`;
}

export const named = (names, all) => [["", all], ...names.map((name) => [name, name])];
export const useChoices = () => useData("page/choices", null, ["jobs"], 5000);

export function ChooseCluster() {
  const names = useStore(status)?.clusters.map((cluster) => cluster.name) ?? [];
  const options = named(names, "All clusters");
  return html`<${Choose} name="cluster" label="Cluster" options=${options} clears=${{ queue: null }} />`;
}

export function ChooseQueue() {
  const { cluster } = useStore(route).params;
  const choices = (useChoices().data ?? []).filter((choice) => !cluster || choice.cluster === cluster);
  const names = new Set(choices.flatMap((choice) => choice.queues.map((queue) => queue.name)));
  return html`<${Choose} name="queue" label="Queue" options=${named([...names], "All queues")} />`;
}

export function ChooseWhose() {
  return html`<${Switch} name="all" label="Whose jobs" options=${[["", "Mine"], ["1", "Everyone's"]]} clears=${{ user: null }} />`;
}

const SPANS = { "1h": 3600, "6h": 21_600, "": 86_400, "7d": 604_800, "30d": 2_592_000 };

export const spanOf = (params) => (Object.hasOwn(SPANS, params.span) ? SPANS[params.span] : SPANS[""]);

export function ChooseSpan() {
  const options = Object.keys(SPANS).map((name) => [name, name || "24h"]);
  return html`<${Switch} name="span" label="Span of time" options=${options} />`;
}
