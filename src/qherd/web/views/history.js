// How long jobs waited, queues over time, and the jobs that ended last.

import { useData } from "../lib/data.js";
import { count, duration, sum } from "../lib/format.js";
import { link } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Ago, Bar, Card, Empty, Heading, Progress, Table } from "../parts/bits.js";
import { Chart } from "../parts/chart.js";
import { ChooseCluster, ChooseQueue, ChooseSpan, ChooseWhose, spanOf, useChoices } from "../parts/filters.js";
import { BRIEF_JOB, JOB } from "../parts/job-columns.js";

const PAUSE = 5000;
const MOST_CHARTS = 6;
const MOST_ENDED = 50;
const TIME_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, ...[1, 2, 6, 12, 24, 48, 120, 240, 720, 2400].map((h) => h * 3600)];

export function History({ params }) {
  const { cluster, queue } = params;
  const span = spanOf(params);
  const waits = useData("page/waits", { cluster, queue, span }, ["jobs"], PAUSE);
  const queues = (useChoices().data ?? [])
    .flatMap((choice) => choice.queues)
    .filter((own) => (!cluster || own.cluster === cluster) && (!queue || own.name === queue));
  // The largest, since an order by load would have the charts change places.
  const charted = queues.toSorted((a, b) => b.cpus - a.cpus).slice(0, MOST_CHARTS);
  const note = queues.length > MOST_CHARTS && `The ${MOST_CHARTS} largest of ${queues.length}; choose a queue to see another`;

  return html`<${Heading} title="History"><${ChooseCluster} /><${ChooseQueue} /><${ChooseSpan} /><//>
    <${Progress} of=${waits} />
    ${waits.data && html`<${Waits} waits=${waits.data} params=${params} />`}
    <${Card} title="Queue history" note=${note}>
      ${charted.length === 0 && html`<${Empty} title="No queue is known here." />`}
      <div class="columns">
        ${charted.map((own) => html`<${QueueCharts} key="${own.cluster} ${own.name}" queue=${own} span=${span} isAlone=${charted.length === 1} />`)}
      </div>
    <//>
    <${EndedJobs} params=${params} />`;
}

function EndedJobs({ params: { cluster, queue, all } }) {
  const jobs = useData("history/jobs", { cluster, queue, all: Boolean(all), limit: MOST_ENDED }, ["jobs"], PAUSE);
  const columns = [
    ...BRIEF_JOB.with(-1, { ...JOB.time, title: "Ran" }),
    all && JOB.user,
    JOB.queue,
    { title: "Ended", right: true, spare: true, cell: (job) => html`<${Ago} at=${job.ended_at} />` },
    { ...JOB.note, title: "Outcome" },
  ];
  const note = jobs.data?.length === MOST_ENDED && html`The last ${MOST_ENDED}; <code>qherd history</code> has the rest`;
  return html`<${Card} title="Ended jobs" note=${note} controls=${html`<${ChooseWhose} />`}>
    <${Progress} of=${jobs} />
    ${jobs.data?.length > 0 && html`<${Table} columns=${columns} rows=${jobs.data} />`}
    ${jobs.data?.length === 0 && html`<${Empty} title="None has ended while qherd was watching." />`}
  <//>`;
}

function QueueCharts({ queue, span, isAlone }) {
  const history = useData("page/queue-history", { cluster: queue.cluster, queue: queue.name, span }, ["jobs"], PAUSE);
  const chart = (title, lines) =>
    html`<div>
      <h3>${title}</h3>
      <${Progress} of=${history} />${history.data?.[queue.name] && html`<${Chart} chart=${history.data[queue.name]} lines=${lines} height=${150} />`}
    </div>`;
  return [
    chart(`${queue.cluster} / ${queue.name}`, { running: "Running", queued: "Waiting" }),
    isAlone && chart("Idle CPUs", { idle_cpus: "Idle CPUs" }),
    isAlone && queue.gpus > 0 && chart("Idle GPUs", { idle_gpus: "Idle GPUs" }),
  ];
}

function Waits({ waits, params }) {
  if (!waits.queues.length) {
    return html`<${Card} title="Waiting time">
      <${Empty} title="No job that qherd has seen started in this time.">History builds up while the server runs.<//>
    <//>`;
  }
  const { bounds, counts, sample } = waits;
  const about = (jobs) => `${sample ? "≈ " : ""}${count(jobs)}`;
  const range = (index) =>
    index === 0 ? `Under ${duration(bounds[0])}` : index === bounds.length ? `${duration(bounds.at(-1))} or more` : `${duration(bounds[index - 1])} to ${duration(bounds[index])}`;
  const spread = [
    { title: "Wait", cell: ([index]) => range(index) },
    { title: "Share", wraps: true, cell: ([, jobs]) => html`<span class="meter wide"><${Bar} fraction=${jobs / Math.max(...counts)} /><span>${Math.round((100 * jobs) / sum(counts))}%</span></span>` },
    { title: "Jobs", right: true, cell: ([, jobs]) => about(jobs) },
  ];
  const byQueue = [
    { title: "Queue", wraps: true, cell: ({ cluster, queue }) => html`<a href=${link("history", null, { ...params, cluster, queue })}>${cluster} / ${queue ?? "?"}</a>` },
    { title: "Jobs", right: true, cell: (row) => about(row.jobs) },
    { title: "Median", right: true, cell: (row) => duration(row.median) },
    { title: "9 in 10 within", right: true, cell: (row) => duration(row.ninetieth) },
  ];
  const note = `From submission to start, by when jobs started${sample ? `; estimated from ${count(sample)} of them` : ""}`;
  return html`<${Card} title="Waiting time" note=${note}>
    <${Chart} chart=${waits.chart} lines=${{ median: "Median", ninetieth: "9 in 10 within" }} format=${duration} steps=${TIME_STEPS} />
    <div class="columns">
      <div><h3>Spread</h3><${Table} columns=${spread} rows=${[...counts.entries()]} /></div>
      <div class="bounded"><h3>By queue, the shortest first</h3><${Table} columns=${byQueue} rows=${waits.queues} /></div>
    </div>
  <//>`;
}
