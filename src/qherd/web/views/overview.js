import { useData } from "../lib/data.js";
import { count, duration, plural, sentence, sum } from "../lib/format.js";
import { status } from "../lib/live.js";
import { link } from "../lib/route.js";
import { maySubmit } from "../lib/session.js";
import { localLast, stateOf, troubleFirst } from "../lib/states.js";
import { html, useStore } from "../lib/ui.js";
import { Ago, Card, Empty, Heading, Meter, orUnknown, Progress, Table } from "../parts/bits.js";
import { ChooseCluster } from "../parts/filters.js";
import { Badge } from "../parts/icons.js";
import { BRIEF_JOB } from "../parts/job-columns.js";
import { Room } from "../parts/room.js";

const OWN_JOBS_SHOWN = 5;
const MOST_CARDS = 8;
const MOST_LOADS = 24;
const TREND_POINTS = 48;
const TREND_PAUSE = 5000;

export function Overview({ params }) {
  const all = useStore(status)?.clusters ?? [];
  const clusters = localLast(all, "name").filter(({ name }) => !params.cluster || name === params.cluster);
  const rooms = useData("page/queues", { cluster: params.cluster }, ["jobs"]);
  const queues = Map.groupBy(rooms.data?.map(({ queue }) => queue) ?? [], (queue) => queue.cluster);
  const queuesOf = (cluster) => queues.get(cluster.name) ?? [];
  const isOnlyLocal = all.length === 1 && all[0].name === "local";
  return html`<${Heading} title="Overview">${(all.length > 1 || params.cluster) && html`<${ChooseCluster} />`}<//>
    <${Progress} of=${rooms} />
    ${isOnlyLocal &&
    html`<${Empty} title="So far qherd has only this machine.">
      If <code>ssh atlas</code> works, <code>qherd add atlas</code> puts that cluster here.
    <//>`}
    ${rooms.data &&
    html`<div class="columns">
        <${Room} queues=${rooms.data} clusters=${clusters} params=${params} />
        <${OwnJobs} cluster=${params.cluster} />
      </div>
      ${clusters.length > MOST_CARDS
        ? html`<${ManyClusters} clusters=${clusters} queuesOf=${queuesOf} />`
        : clusters.map((own) => html`<${Cluster} key=${own.name} cluster=${own} queues=${queuesOf(own)} />`)}`}`;
}

function OwnJobs({ cluster }) {
  const jobs = useData("jobs", { cluster, fold: true, limit: OWN_JOBS_SHOWN }, ["jobs"]);
  const more =
    jobs.total > 0 &&
    html`<${Tally} cluster=${cluster} state="running" label="running" />
      <${Tally} cluster=${cluster} state="pending,held" label="waiting" />
      <${Tally} cluster=${cluster} state="failed,timeout" label="failed" />
      <a href=${link("jobs", null, { cluster })}>All ${count(jobs.total)}</a>`;
  return html`<${Card} title="Your jobs" controls=${more}>
    <${Progress} of=${jobs} />
    ${jobs.total > 0 && html`<${Table} columns=${BRIEF_JOB} rows=${jobs.data} />`}
    ${jobs.total === 0 &&
    html`<${Empty} title="You have no jobs just now.">
      ${maySubmit() && html`<a href=${link("submit")}>Submit one</a> · `}<a href=${link("jobs", null, { all: 1, cluster })}>See everyone's</a>
    <//>`}
  <//>`;
}

function Tally({ cluster, state, label }) {
  const { total } = useData("jobs", { cluster, state: state.split(","), fold: true, limit: 0 }, ["jobs"]);
  return total > 0 && html`<a href=${link("jobs", null, { cluster, state })}><${Badge} state=${label}>${count(total)} ${label}<//></a>`;
}

const schedulerOf = (cluster) => [cluster.scheduler, cluster.version].filter(Boolean).join(" ");

/** Queues may share nodes and waiting jobs, so neither is added up. */
function ManyClusters({ clusters, queuesOf }) {
  const over = (cluster, figure, combine) => {
    const figures = queuesOf(cluster).map((queue) => queue[figure]);
    return orUnknown(figures.length && !figures.includes(null) ? count(combine(figures)) : null);
  };
  const load = ({ name, cpus, idle_cpus: idle }) => {
    const percent = cpus && idle !== null ? Math.round(100 - (100 * idle) / cpus) : null;
    const told = `${name}: ${percent === null ? "not known" : `${percent}%`}`;
    return html`<span role="img" title=${told} aria-label=${told} style=${{ "--load": `${percent ?? 0}%` }} />`;
  };
  const columns = [
    { title: "Cluster", cell: ({ name }) => html`<a href=${link("overview", null, { cluster: name })}>${name}</a>` },
    { title: "Status", cell: (cluster) => html`<span title=${cluster.error}><${Badge} state=${stateOf(cluster)} /></span>` },
    { title: "Polled", cell: (cluster) => html`<${Ago} at=${cluster.observed_at} />` },
    { title: "CPUs taken, by queue", spare: true, cell: (cluster) => html`<span class="loads">${queuesOf(cluster).slice(0, MOST_LOADS).map(load)}</span>` },
    { title: "Running", right: true, cell: (cluster) => over(cluster, "running", sum) },
    { title: "Longest queue", right: true, spare: true, cell: (cluster) => over(cluster, "queued", (all) => Math.max(...all)) },
    { title: "Note", spare: true, wraps: true, cell: (cluster) => html`<span class="muted">${cluster.error ?? schedulerOf(cluster)}</span>` },
  ];
  return html`<${Card} title="Clusters" note="Trouble first; choose one to see its queues">
    <${Table} columns=${columns} rows=${troubleFirst(clusters)} keyOf=${(cluster) => cluster.name} />
  <//>`;
}

function Cluster({ cluster, queues }) {
  const trends = useData("page/queue-history", { cluster: cluster.name, points: TREND_POINTS }, ["jobs"], TREND_PAUSE);
  const scheduler = schedulerOf(cluster);
  const isBehind = Date.parse(cluster.observed_at) - Date.parse(cluster.all_observed_at) > 2000 * cluster.interval;
  const health = html`<span class="muted">
      ${cluster.observed_at ? html`Polled <${Ago} at=${cluster.observed_at} />` : "Not polled yet"}
      ${isBehind && html`, others' jobs <${Ago} at=${cluster.all_observed_at} />`}
      <span class="spare"> · every ${duration(Math.max(cluster.interval, 1))}</span>
    </span>
    <${Badge} state=${stateOf(cluster)} />`;
  const remarks = [cluster.error, ...cluster.warnings].filter(Boolean);
  return html`<${Card} title=${cluster.name} kind="cluster" note=${cluster.scheduler !== cluster.name && scheduler} controls=${health}>
    ${remarks.map((remark) => html`<p class="remark">${sentence(remark)}</p>`)}
    ${queues.length > 0
      ? html`<${Table} columns=${queueColumns(trends.data ?? {})} rows=${queues} keyOf=${(queue) => queue.name} />`
      : html`<${Empty} title=${cluster.observed_at ? "It has no queues." : "Its queues are not known yet."}>
          ${cluster.observed_at && html`<a href=${link("nodes", null, { cluster: cluster.name })}>See its nodes</a>`}
        <//>`}
  <//>`;
}

function queueColumns(trends) {
  const [times] = Object.values(trends).map((chart) => chart.times);
  const place = (queue) => ({ cluster: queue.cluster, queue: queue.name });
  const jobs = (queue, figure, state) =>
    orUnknown(figure === null ? null : html`<a class="figure" href=${link("jobs", null, { ...place(queue), all: 1, state })}>${count(figure)}</a>`);
  const taken = (total, idle) => html`<${Meter} total=${total} used=${idle === null ? null : total - idle} />`;
  return [
    {
      title: "Queue",
      cell: (queue) => html`<a href=${link("jobs", null, { ...place(queue), all: 1 })}>${queue.name}</a>
        ${queue.default && html` <span class="tag spare">default</span>`}
        ${!queue.up && html` <span title=${queue.reason}><${Badge} state="down" /></span>`}`,
    },
    { title: "CPUs taken", cell: (queue) => taken(queue.cpus, queue.idle_cpus) },
    { title: "GPUs taken", spare: true, cell: (queue) => taken(queue.gpus, queue.idle_gpus) },
    { title: "Running", right: true, cell: (queue) => jobs(queue, queue.running, "running") },
    { title: "Waiting", right: true, cell: (queue) => jobs(queue, queue.queued, "pending,held") },
    {
      title: html`<span class="key">${times && `Last ${duration(Math.round(times.at(-1) - times[0])).split(" ")[0]}`}<i class="first" />running<i class="second" />waiting</span>`,
      spare: true,
      cell: (queue) => Object.hasOwn(trends, queue.name) && html`<a href=${link("history", null, place(queue))}><${Trend} ...${trends[queue.name].series} /></a>`,
    },
    {
      title: "Nodes",
      right: true,
      spare: true,
      cell: (queue) => html`<a class="figure" href=${link("nodes", null, place(queue))}>${orUnknown(count(queue.node_count))}</a>`,
    },
    { title: "Time limit", right: true, spare: true, cell: (queue) => duration(queue.max_time) },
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
