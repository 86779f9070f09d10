// Draining and resuming nodes, and ending aliens.

import { call, json, post, segment } from "../lib/api.js";
import { plural, size } from "../lib/format.js";
import { link } from "../lib/route.js";
import { isAdministrator } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Names } from "./actions.js";
import { Ago, Table } from "./bits.js";
import { confirm, Message } from "./dialog.js";

export const nodeRef = (node) => `${node.cluster}:${node.name}`;
export const hasScheduler = (node) => Boolean(node.native_state || node.queues.length || node.schedulable);
export const isDrained = (node) => node.status === "up" && hasScheduler(node) && !node.schedulable;

export function conditionOf(node) {
  if (node.status !== "up") return node.status;
  if (node.swapping) return "swapping";
  if (node.aliens?.length) return "aliens";
  return isDrained(node) ? "drained" : "up";
}

function ask(verb, path, explanation, nodes, onDone) {
  const what = plural(nodes.length, "node");
  const refs = nodes.map(nodeRef);
  confirm({
    title: `${verb} ${what}?`,
    verb: `${verb} ${what}`,
    body: html`<${Names} of=${refs} />${explanation}`,
    async act(fields) {
      await post(path, { nodes: refs, ...fields });
      onDone?.();
    },
  });
}

export function DrainButton({ nodes, onDone }) {
  const body = html`<p>Running jobs go on, and no new one starts there.</p>
    <label class="field">Reason<input name="reason" required maxlength="200" autocomplete="off" /></label>`;
  return html`<button onClick=${() => ask("Drain", "drain", body, nodes(), onDone)}>Drain</button>`;
}

export function ResumeButton({ nodes, onDone }) {
  const body = html`<p>Jobs may start there again.</p>`;
  return html`<button onClick=${() => ask("Resume", "resume", body, nodes(), onDone)}>Resume</button>`;
}

function askToEnd({ cluster, node, pid, command, user }) {
  confirm({
    title: `End process ${pid} on ${node}?`,
    verb: "End the process",
    isGrave: true,
    body: html`<p><code>${command}</code> belongs to ${user}, and to no job.</p>
      <label class="inline"><input type="checkbox" name="force" />Kill it, with no chance to clean up</label>`,
    async act({ force }) {
      const path = `nodes/${segment(`${cluster}:${node}`)}/aliens/${pid}`;
      const { outcome } = await call("DELETE", path, { params: { force: Boolean(force) } }).then(json);
      const title = outcome === "queued" ? "The signal goes with the node's next heartbeat" : "The signal was sent";
      return html`<${Message} title=${title} />`;
    },
  });
}

export function Aliens({ processes }) {
  const columns = [
    { title: "Node", cell: (p) => html`<a href=${link("nodes", `${p.cluster}:${p.node}`)}>${p.cluster}:${p.node}</a>` },
    { title: "Process", right: true, spare: true, cell: (p) => p.pid },
    { title: "User", cell: (p) => p.user },
    { title: "Command", wraps: true, cell: (p) => html`<code>${p.arguments || p.command}</code>` },
    { title: "Memory", right: true, spare: true, cell: (p) => size(p.memory) },
    { title: "Started", right: true, spare: true, cell: (p) => html`<${Ago} at=${p.started_at} />` },
    isAdministrator() && { title: "", right: true, cell: (p) => html`<button class="risky small" onClick=${() => askToEnd(p)}>End</button>` },
  ];
  return html`<${Table} columns=${columns} rows=${processes} keyOf=${(p) => `${p.cluster}:${p.node}:${p.pid}`} />`;
}
