// Cancel, hold and release: a question first, and a result for each job afterwards.

import { get, post } from "../lib/api.js";
import { count, plural } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { Table } from "./bits.js";
import { confirm, Message, showError } from "./dialog.js";
import { Badge } from "./icons.js";

const MOST_SELECTED = 10_000;
const MOST_NAMED = 8;
const MOST_RESULTS = 500;
const VERBS = { hold: "Hold", release: "Release", cancel: "Cancel" };

export function Names({ of }) {
  return html`<ul class="names">
    ${of.slice(0, MOST_NAMED).map((name) => html`<li>${name}</li>`)}
    ${of.length > MOST_NAMED && html`<li class="muted">and ${count(of.length - MOST_NAMED)} more</li>`}
  </ul>`;
}

/** A target has a `ref` and a `name`, and `parts` if the ref would name more than was chosen. */
export function askToAct(action, targets, { verb = VERBS[action], noun = "job", onDone } = {}) {
  const what = plural(targets.length, noun);
  confirm({
    title: `${verb} ${what}?`,
    verb: `${verb} ${what}`,
    isGrave: action === "cancel",
    body: html`<${Names} of=${targets.map(({ ref, name }) => html`<code>${ref}</code> ${name}`)} />
      ${action === "cancel" && html`<p>This cannot be undone.</p>`}`,
    async act() {
      const refs = [];
      for (const target of targets) refs.push(...(target.parts ? await target.parts() : [target.ref]));
      const results = await post("actions", { action, refs });
      onDone?.();
      return html`<${Results} results=${results} />`;
    },
  });
}

function Results({ results }) {
  const failures = results.filter((result) => !result.ok);
  const rows = [...failures, ...results.filter((result) => result.ok)];
  const columns = [
    { title: "Job", cell: (result) => html`<code>${result.ref}</code>` },
    { title: "Result", cell: (result) => html`<${Badge} state=${result.ok ? "done" : "failed"} />` },
    { title: "Detail", cell: (result) => result.detail, wraps: true },
  ];
  return html`<${Message} title="${count(rows.length - failures.length)} of ${count(rows.length)} done">
    <${Table} columns=${columns} rows=${rows.slice(0, MOST_RESULTS)} />
    ${rows.length > MOST_RESULTS && html`<p class="muted">These are the first ${MOST_RESULTS}, failures first.</p>`}
  <//>`;
}

export function ActionButtons({ actions = Object.keys(VERBS), targets, ...options }) {
  return actions.map(
    (action) =>
      html`<button key=${action} class=${action === "cancel" && "risky"} onClick=${() => askToAct(action, targets(), options)}>
        ${VERBS[action]}
      </button>`,
  );
}

export function SelectionBar({ selection, children }) {
  if (!selection?.size) return null;
  return html`<div class="selection" role="group" aria-label="Selection">
    <strong>${count(selection.size)} selected</strong>
    ${children}
    <button class="quiet" onClick=${selection.clear}>Clear</button>
  </div>`;
}

/** Every row of a list, for selecting them all. Where it cannot, it says why and gives nothing. */
export async function allRows(path, params) {
  try {
    const rows = await get(path, { ...params, limit: MOST_SELECTED + 1 });
    if (rows.length <= MOST_SELECTED) return rows;
    throw new Error(`at most ${count(MOST_SELECTED)} rows can be selected at once; narrow the list first`);
  } catch (error) {
    showError("Nothing was selected", error);
  }
}
