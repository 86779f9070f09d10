import { segment } from "../lib/api.js";
import { useData } from "../lib/data.js";
import { duration, sentence, size } from "../lib/format.js";
import { link } from "../lib/route.js";
import { isAdministrator } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Ago, Card, Empty, Facts, Heading, Meter, Notice, orUnknown, Progress, Table } from "../parts/bits.js";
import { Badge } from "../parts/icons.js";
import { BRIEF_JOB, JOB } from "../parts/job-columns.js";
import { Aliens, conditionOf, DrainButton, hasScheduler, ResumeButton } from "../parts/node-actions.js";

const GPUS = [
  { title: "Model", wraps: true, cell: (gpu) => gpu.name },
  { title: "Memory", cell: (gpu) => html`<${Meter} used=${gpu.used_memory} total=${gpu.memory} format=${size} />` },
  { title: "Busy", right: true, cell: (gpu) => orUnknown(gpu.busy_percent === null ? null : `${gpu.busy_percent}%`) },
];

export function Node({ subject }) {
  const detail = useData(`nodes/${segment(subject)}`, null, ["nodes"]);
  const back = ["Nodes", link("nodes")];
  if (!detail.data) return html`<${Heading} title=${subject} back=${back} /><${Progress} of=${detail} />`;
  const { node, jobs, gpus, aliens } = detail.data;
  const Action = node.schedulable ? DrainButton : ResumeButton;
  return html`<${Heading} title=${node.name} back=${back} aside=${html`<${Badge} state=${conditionOf(node)} /><span class="muted">${node.cluster}</span>`}>
      ${isAdministrator() && hasScheduler(node) && html`<${Action} nodes=${() => [node]} />`}
    <//>
    <${Progress} of=${detail} />
    ${node.reason && html`<${Notice}><strong>Reason: </strong>${node.reason}<//>`}
    ${node.probe_error && html`<${Notice}><strong>It cannot be probed. </strong>${sentence(node.probe_error)}<//>`}
    <div class="columns">
      <${Card} title="Node" note=${!node.probed && "Not probed, so this is only the scheduler's word"}><${Facts} of=${facts(node)} /><//>
      <div class="stack">
        <${Card} title="Jobs">
          ${jobs.length ? html`<${Table} columns=${[...BRIEF_JOB, JOB.user]} rows=${jobs} />` : html`<${Empty} title="No listed job runs here." />`}
        <//>
        ${gpus?.length > 0 && html`<${Card} title="GPUs"><${Table} columns=${GPUS} rows=${gpus} /><//>`}
      </div>
    </div>
    <${Card} title="Aliens" note="Processes that belong to no job">
      ${aliens?.length
        ? html`<${Aliens} processes=${aliens} />`
        : html`<${Empty} title=${aliens ? "None." : "They are not looked for on this node."} />`}
    <//>`;
}

function facts(node) {
  const meter = (used, total, format) => total !== 0 && html`<${Meter} used=${used} total=${total} format=${format} />`;
  const queue = (name) => html`<a href=${link("nodes", null, { cluster: node.cluster, queue: name })}>${name}</a> `;
  const beat = node.heartbeat;
  return {
    "Scheduler's state": node.native_state,
    Queues: node.queues.length > 0 && node.queues.map(queue),
    Address: node.address,
    "CPUs given": meter(node.used_cpus, node.cpus),
    "Memory given": meter(node.used_memory, node.memory, size),
    "GPUs given": meter(node.used_gpus, node.gpus),
    Shares: meter(node.used_shares, node.shares),
    Reservable: orUnknown(size(node.reservable)),
    Load: orUnknown(node.load?.toFixed(2)),
    "Memory available": orUnknown(size(node.available_memory)),
    Swap: meter(node.used_swap, node.swap, size) || "None",
    Heard: beat && html`<${Ago} at=${beat.heard_at} />`,
    "Longest silence": beat && duration(beat.longest_gap),
    "Heartbeat size": beat && `${size(beat.size)}, at most ${size(beat.largest_size)}`,
  };
}
