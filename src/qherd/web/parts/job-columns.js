// How a job is shown as a row.

import { count, duration, outcome, plural, secondsBetween, size } from "../lib/format.js";
import { now } from "../lib/live.js";
import { link } from "../lib/route.js";
import { isFolded, QUEUED, refOf, STARTED } from "../lib/states.js";
import { html } from "../lib/ui.js";
import { Age, Ago, orUnknown } from "./bits.js";
import { CellLink } from "./grid.js";
import { Badge } from "./icons.js";

/** A range of waiting tasks has another id each time that one starts, so it leads to its array. */
export const jobLink = (job) => link("jobs", refOf(job.tasks > 1 ? { ...job, id: job.parent ?? job.id } : job));
export const tasksLink = (job, state) =>
  link("jobs", null, { cluster: job.cluster, parent: job.parent, all: 1, state });

export function runTime(job) {
  if (job.started_at && job.ended_at) return duration(secondsBetween(job.started_at, job.ended_at));
  return STARTED.includes(job.state) ? html`<${Age} at=${job.started_at} />` : null;
}

function runTimeOrStart(job) {
  const isExpected = QUEUED.includes(job.state) && job.expected_start_at && secondsBetween(now(), job.expected_start_at) > 0;
  return isExpected ? html`<span class="muted">in <${Age} at=${job.expected_start_at} ahead /></span>` : runTime(job);
}

const note = (job) => (STARTED.includes(job.state) ? job.nodes : (outcome(job) ?? job.reason));

function name(job) {
  const tasks = plural(job.tasks, "task");
  const tag = isFolded(job)
    ? html`<${CellLink} kind="tag" href=${tasksLink(job, job.state)}>${tasks} ›<//>`
    : job.tasks > 1 && html`<span class="tag">${tasks}</span>`;
  return tag ? html`<span class="tagged"><span class="clip">${job.name}</span>${tag}</span>` : job.name;
}

export const JOB = {
  id: { title: "Job", sort: "id", width: 110, grow: 0.7, cell: (job) => html`<${CellLink} kind="id" href=${jobLink(job)}>${job.id}<//>` },
  name: { title: "Name", sort: "name", width: 150, grow: 1, cell: name },
  state: { title: "State", sort: "state", width: 114, cell: (job) => html`<${Badge} state=${job.state} />` },
  user: { title: "User", sort: "user", width: 88, spare: 3, cell: (job) => job.user },
  cluster: { title: "Cluster", sort: "cluster", width: 84, spare: 4, cell: (job) => job.cluster },
  queue: { title: "Queue", sort: "queue", width: 88, spare: 5, cell: (job) => job.queue },
  cpus: { title: "CPUs", sort: "-cpus", width: 62, right: true, spare: 6, cell: (job) => orUnknown(count(job.cpus)) },
  gpus: { title: "GPUs", sort: "-gpus", width: 62, right: true, spare: 9, cell: (job) => job.gpus !== 0 && orUnknown(count(job.gpus)) },
  memory: { title: "Memory", sort: "-memory", width: 84, right: true, spare: 11, cell: (job) => orUnknown(size(job.memory)) },
  time: { title: "Ran or starts", sort: "started_at", width: 104, right: true, spare: 2, cell: runTimeOrStart },
  left: { title: "Left", sort: "time_left", width: 80, right: true, spare: 10, cell: (job) => job.deadline_at && html`<${Age} at=${job.deadline_at} ahead />` },
  submitted: { title: "Submitted", sort: "-submitted_at", width: 108, right: true, muted: true, spare: 7, cell: (job) => html`<${Ago} at=${job.submitted_at} />` },
  note: { title: "Nodes or reason", width: 160, grow: 1, muted: true, spare: 1, cell: note },
};

/** For a short `Table`, whose links are stops for the Tab key. */
export const BRIEF_JOB = [
  { title: "Job", cell: (job) => html`<a class="id" href=${jobLink(job)}>${refOf(job)}</a>` },
  { ...JOB.name, wraps: true, cell: (job) => html`<span class="brief" title=${job.name}>${name(job)}</span>` },
  JOB.state,
  JOB.time,
];
