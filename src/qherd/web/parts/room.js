// Where a job of some size would find a node free.

import { count, plural, sum } from "../lib/format.js";
import { link, setParams } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Card, Empty, orUnknown, Table } from "./bits.js";
import { useChoices } from "./filters.js";

const MOST_SHOWN = 5;

export function Room({ queues, clusters, params }) {
  const choices = useChoices().data ?? [];
  const [cpus, gpus] = [Number(params.cpus) || 1, Number(params.gpus) || 0];
  const current = clusters.filter((cluster) => cluster.status === "ok").map((cluster) => cluster.name);
  const fitting = (rooms) => sum(rooms.filter((r) => r.cpus >= cpus && r.gpus >= gpus).map((r) => r.nodes));
  const found = queues
    .filter(({ queue }) => queue.up && current.includes(queue.cluster))
    .map(({ queue, rooms }) => ({ ...queue, nodes: rooms && fitting(rooms) }))
    .filter((queue) => queue.nodes ?? (queue.idle_cpus >= cpus && queue.idle_gpus >= gpus))
    .sort((a, b) => (a.cluster === "local") - (b.cluster === "local") || (a.queued !== 0) - (b.queued !== 0) || b.nodes - a.nodes);

  const field = (name, label, least) =>
    html`<label class="inline">
      <input type="number" min=${least} placeholder=${least} value=${params[name] ?? ""} onInput=${(event) => setParams({ [name]: event.target.value }, { replace: true })} />
      ${label}
    </label>`;
  const submit = (queue) =>
    choices.some((choice) => choice.cluster === queue.cluster && choice.may_submit) &&
    html`<a href=${link("submit", null, { cluster: queue.cluster, queue: queue.name, cpus: params.cpus, gpus: gpus || null })}>Submit</a>`;
  const columns = [
    { title: "Queue", wraps: true, cell: (queue) => html`<span class="muted">${queue.cluster} / </span>${queue.name}` },
    { title: "Fits on", right: true, cell: (queue) => orUnknown(queue.nodes && plural(queue.nodes, "node")) },
    { title: "Idle CPUs", right: true, spare: true, cell: (queue) => orUnknown(count(queue.idle_cpus)) },
    { title: "Idle GPUs", right: true, spare: true, cell: (queue) => queue.gpus !== 0 && orUnknown(count(queue.idle_gpus)) },
    { title: "Waiting", right: true, cell: (queue) => orUnknown(count(queue.queued)) },
    { title: "", right: true, cell: submit },
  ];
  const note = found.length > MOST_SHOWN && `Best of ${found.length} queues`;
  return html`<${Card} title="Room now" note=${note} controls=${[field("cpus", "CPUs", 1), field("gpus", "GPUs", 0)]}>
    ${found.length > 0
      ? html`<${Table} columns=${columns} rows=${found.slice(0, MOST_SHOWN)} />`
      : html`<${Empty} title="No node is known to have that much free.">
          <a href=${link("history")}>See where jobs wait least</a>
        <//>`}
  <//>`;
}
