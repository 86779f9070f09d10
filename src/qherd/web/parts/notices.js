// What a reader must know before trusting anything below it.

import { sentence, words } from "../lib/format.js";
import { lostAt, status } from "../lib/live.js";
import { link } from "../lib/route.js";
import { stateOf } from "../lib/states.js";
import { html, useRef, useStore } from "../lib/ui.js";
import { Age, Ago, Notice } from "./bits.js";

const MOST_NOTICES = 2;
const MOST_NAMED = 6;

export function Notices({ cluster: only }) {
  const [server, lost] = [useStore(status), useStore(lostAt)];
  const version = useRef();
  version.current ??= server?.version;
  if (lost) {
    return html`<${Notice} tone="bad">
      <strong>Disconnected</strong> from the server for <span aria-live="off"><${Age} at=${lost} /></span>. What you
      see may be out of date. The page keeps trying, and catches up by itself.
    <//>`;
  }
  if (!server) return null;
  const troubled = server.clusters.filter((c) => c.status !== "ok" && (!only || c.name === only));
  return [
    troubled.length > MOST_NOTICES
      ? html`<${Notice}>
          <strong>The data of ${troubled.length} clusters is not current:</strong>
          ${` ${troubled.slice(0, MOST_NAMED).map((cluster) => cluster.name).join(", ")}`}
          ${troubled.length > MOST_NAMED ? " and others. " : ". "}<a href=${link("overview")}>The overview</a> says why.
        <//>`
      : troubled.map((cluster) => html`<${Trouble} key=${cluster.name} cluster=${cluster} />`),
    server.has_config_error &&
      html`<${Notice}>
        <strong>The configuration has a fault,</strong> so the last good one is in force. <code>qherd clusters</code> shows it.
      <//>`,
    server.version !== version.current &&
      html`<${Notice} tone="wait">
        qherd is now at version ${server.version}. <button class="link" onClick=${() => location.reload()}>Reload the page</button>
      <//>`,
  ];
}

function Trouble({ cluster }) {
  const state = stateOf(cluster);
  const headline = state === "needs_login" ? "needs a login" : `is ${words(state)}`;
  return html`<${Notice} tone=${state === "connecting" ? "wait" : "warn"}>
    <strong>${cluster.name} ${headline}. </strong>
    ${cluster.observed_at
      ? html`Its data is from <span aria-live="off"><${Ago} at=${cluster.observed_at} /></span>. `
      : "Nothing is known of it yet. "}
    ${state === "needs_login" && html`Run <code>qherd login ${cluster.name}</code> on the server's machine. `}
    <span class="muted">${sentence(cluster.error || null)}</span>
  <//>`;
}
