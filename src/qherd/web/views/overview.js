import { useData } from "../lib/data.js";
import { count, duration, moment, plural, sentence, sum } from "../lib/format.js";
import { status } from "../lib/live.js";
import { link } from "../lib/route.js";
import { maySubmit } from "../lib/session.js";
import { html, useStore } from "../lib/ui.js";
import { Ago, Card, Empty, Heading, Meter, orUnknown, Progress, Table } from "../parts/bits.js";
import { Badge } from "../parts/icons.js";
import { BRIEF_JOB } from "../parts/job-columns.js";
import { stateOf } from "../parts/notices.js";
import { Room } from "../parts/room.js";

const OWN_JOBS_SHOWN = 6;

export default function Overview({ params }) {
  const clusters = useStore(status)?.clusters ?? [];
  const overview = useData("page/overview", null, ["jobs"]);
  const queuesOf = (cluster) => overview.data?.queues.filter(({ queue }) => queue.cluster === cluster.name);
  const isOnlyLocal = clusters.length === 1 && clusters[0].name === "local";
  const ordered = clusters.toSorted((a, b) => (a.name === "local") - (b.name === "local"));
  return html`<${Heading} title="Overview" />
    <${Progress} of=${overview} />
    ${overview.data &&
    html`<div class="columns">
      <${Room} queues=${overview.data.queues} clusters=${clusters} params=${params} />
      <${OwnJobs} />
    </div>`}
    ${overview.data && ordered.map((c) => html`<${Cluster} key=${c.name} cluster=${c} queues=${queuesOf(c)} since=${overview.data.since} />`)}
    ${isOnlyLocal &&
    html`<${Empty} title="So far qherd has only this machine.">
      If <code>ssh atlas</code> works, <code>qherd add atlas</code> puts that cluster here.
    <//>`}`;
}

function OwnJobs() {
  const jobs = useData("jobs", { fold: true, limit: OWN_JOBS_SHOWN }, ["jobs"]);
  const more = jobs.total > 0 && html`<a href=${link("jobs")}>All ${count(jobs.total)}</a>`;
  return html`<${Card} title="Your jobs" controls=${more}>
    <${Progress} of=${jobs} />
    ${jobs.total > 0 && html`<${Table} columns=${BRIEF_JOB} rows=${jobs.data} />`}
    ${jobs.total === 0 &&
    html`<${Empty} title="You have no jobs just now.">
      ${maySubmit() && html`<a href=${link("submit")}>Submit one</a> · `}<a href=${link("jobs", null, { all: 1 })}>See everyone's</a>
    <//>`}
  <//>`;
}

function Cluster({ cluster, queues, since }) {
  const scheduler = [cluster.scheduler, cluster.version].filter(Boolean).join(" ");
  const isBehind = Date.parse(cluster.observed_at) - Date.parse(cluster.all_observed_at) > 2000 * cluster.interval;
  const health = html`<span class="muted">
      ${cluster.observed_at ? html`Polled <${Ago} at=${cluster.observed_at} />` : "Not polled yet"}
      ${isBehind && html`, others' jobs <${Ago} at=${cluster.all_observed_at} />`}
      <span class="spare"> · every ${duration(Math.max(cluster.interval, 1))}</span>
    </span>
    <${Badge} state=${stateOf(cluster)} />`;
  const remarks = [cluster.error, ...cluster.warnings].filter(Boolean);
  return html`<${Card} title=${cluster.name} kind="cluster" note=${scheduler !== cluster.name && scheduler} controls=${health}>
    ${remarks.map((remark) => html`<p class="remark">${sentence(remark)}</p>`)}
    ${queues.length > 0
      ? html`<${Table} columns=${queueColumns(since)} rows=${queues} keyOf=${({ queue }) => queue.name} />`
      : html`<${Empty} title=${cluster.observed_at ? "It has no queues." : "Its queues are not known yet."}>
          ${cluster.observed_at && html`<a href=${link("nodes", null, { cluster: cluster.name })}>See its nodes</a>`}
        <//>`}
  <//>`;
}

function queueColumns(since) {
  const place = (queue) => ({ cluster: queue.cluster, queue: queue.name });
  const jobs = (queue, figure, state) =>
    orUnknown(figure === null ? null : html`<a class="figure" href=${link("jobs", null, { ...place(queue), all: 1, state })}>${count(figure)}</a>`);
  const taken = (total, idle) => html`<${Meter} total=${total} used=${idle === null ? null : total - idle} />`;
  return [
    {
      title: "Queue",
      cell: ({ queue }) => html`<a href=${link("jobs", null, { ...place(queue), all: 1 })}>${queue.name}</a>
        ${queue.default && html` <span class="tag spare">default</span>`}
        ${!queue.up && html` <span title=${queue.reason}><${Badge} state="down" /></span>`}`,
    },
    { title: "CPUs taken", cell: ({ queue }) => taken(queue.cpus, queue.idle_cpus) },
    { title: "GPUs taken", spare: true, cell: ({ queue }) => taken(queue.gpus, queue.idle_gpus) },
    { title: "Running", right: true, cell: ({ queue }) => jobs(queue, queue.running, "running") },
    { title: "Waiting", right: true, cell: ({ queue }) => jobs(queue, queue.queued, "pending,held") },
    {
      title: html`<span title="Since ${moment(since)}">Trend: ─ running ┄ waiting</span>`,
      spare: true,
      cell: (summary) => html`<a href=${link("history", null, place(summary.queue))}><${Trend} ...${summary} /></a>`,
    },
    {
      title: "Nodes",
      right: true,
      spare: true,
      cell: ({ queue }) => html`<a class="figure" href=${link("nodes", null, place(queue))}>${orUnknown(count(queue.node_count))}</a>`,
    },
    { title: "Time limit", right: true, spare: true, cell: ({ queue }) => duration(queue.max_time) },
  ];
}

function Trend({ running, queued }) {
  const [width, height] = [160, 22];
  const most = Math.max(1, ...running, ...queued);
  const path = (values) =>
    values
      .map((value, index) => {
        if (value === null) return "";
        const point = `${(index * width) / (values.length - 1)} ${height - 1 - ((height - 2) * value) / most}`;
        return (values[index - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
      })
      .join("");
  const known = queued.filter((value) => value !== null);
  const told = known.length ? `History: on average ${plural(Math.round(sum(known) / known.length), "job")} waiting` : "History";
  return html`<svg class="trend" viewBox="0 0 ${width} ${height}" width=${width} height=${height} role="img" aria-label=${told}>
    <path class="first" d=${path(running)} /><path class="second" d=${path(queued)} />
  </svg>`;
}
