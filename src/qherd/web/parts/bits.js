// The small parts that every view is made of.

import { count, duration, moment, secondsBetween, sentence } from "../lib/format.js";
import { lostAt, now, tick } from "../lib/live.js";
import { clamp, classes, html, useLayoutEffect, useStore } from "../lib/ui.js";
import { Icon } from "./icons.js";

export const orUnknown = (value) =>
  value ?? html`<span class="unknown" title="Not known" role="img" aria-label="not known">?</span>`;

export function Heading({ title, back, aside, children }) {
  useLayoutEffect(() => void (document.title = `${title} · qherd`), [title]);
  return html`<header class="heading">
    ${back && html`<a class="back" href=${back[1]}>${back[0]}</a>`}
    <h1>${title}</h1>
    ${aside}
    <div class="controls">${children}</div>
  </header>`;
}

export function Card({ title, note, controls, kind, children }) {
  return html`<section class=${classes("card", kind)} aria-label=${title}>
    <header>
      <h2>${title}</h2>
      ${note && html`<span class="muted">${note}</span>`}
      ${controls && html`<div class="controls">${controls}</div>`}
    </header>
    ${children}
  </section>`;
}

export function Empty({ title, children }) {
  return html`<div class="empty"><strong>${title}</strong>${children && html`<p>${children}</p>`}</div>`;
}

export function Notice({ tone = "warn", children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
    <${Icon} name=${{ wait: "clock", good: "tick" }[tone] ?? "warning"} />
    <div>${children}</div>
  </div>`;
}

export const Fault = ({ error }) => error && html`<${Notice} tone="bad">${sentence(error.message)}<//>`;

/** What a `useData` has to say besides its data. A lost connection is announced once, above. */
export function Progress({ of }) {
  const isAnnounced = useStore(lostAt) && of.error?.status === 0 && of.data;
  if (of.error) return !isAnnounced && html`<${Fault} error=${of.error} />`;
  return !of.data && html`<p class="loading">Loading…</p>`;
}

/** The time since a moment or, with `ahead`, until it. */
export function Age({ at, ahead, suffix = "" }) {
  useStore(tick);
  if (!at) return orUnknown(null);
  const seconds = secondsBetween(at, now()) * (ahead ? -1 : 1);
  return html`<time datetime=${new Date(at).toISOString()} title=${moment(at)}>${duration(seconds)}${suffix}</time>`;
}

export const Ago = ({ at }) => html`<${Age} at=${at} suffix=" ago" />`;

export function Bar({ fraction }) {
  const width = `${clamp(fraction, 0, 1) * 100}%`;
  return html`<span class="bar" aria-hidden="true"><span style=${{ width }} /></span>`;
}

/** A bar beside its figures. It is left out where there is none of the thing. */
export function Meter({ used, total, format = count }) {
  if (total === 0) return null;
  if (!total) return orUnknown(null);
  return html`<span class="meter">
    ${used !== null && html`<${Bar} fraction=${used / total} />`}
    <span>${orUnknown(format(used))}<span class="muted"> / ${format(total)}</span></span>
  </span>`;
}

export function Stats({ of }) {
  const stat = ([label, value]) => html`<div><dt>${label}</dt><dd>${orUnknown(value)}</dd></div>`;
  return html`<dl class="stats">${Object.entries(of).map(stat)}</dl>`;
}

/** Leaves out what does not apply. */
export function Facts({ of }) {
  const given = Object.entries(of).filter(([, value]) => value || value === 0);
  return html`<dl class="facts">${given.map(([label, value]) => html`<dt>${label}</dt><dd>${value}</dd>`)}</dl>`;
}

/** For few rows. A column has a `title` and a `cell`; a `spare` one is left out on a phone. */
export function Table({ columns, rows, keyOf = (_, index) => index }) {
  const shown = columns.filter(Boolean);
  const kind = (column) => classes(column.right && "right", column.spare && "spare", column.wraps && "wraps");
  const line = (row, index) =>
    html`<tr key=${keyOf(row, index)}>${shown.map((c) => html`<td class=${kind(c)}>${c.cell(row)}</td>`)}</tr>`;
  return html`<div class="scrolls">
    <table>
      <thead><tr>${shown.map((c) => html`<th scope="col" class=${kind(c)}>${c.title}</th>`)}</tr></thead>
      <tbody>${rows.map(line)}</tbody>
    </table>
  </div>`;
}
