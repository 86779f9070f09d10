import { useData } from "../lib/data.js";
import { count, moment, outcome, words } from "../lib/format.js";
import { link, setParams } from "../lib/route.js";
import { clamp, html, useState } from "../lib/ui.js";
import { Card, Empty, Heading, Progress, Table } from "../parts/bits.js";
import { Choose, ChooseCluster } from "../parts/filters.js";
import { Badge, Icon } from "../parts/icons.js";
import { jobLink } from "../parts/job-columns.js";

const [FEWEST, MOST] = [200, 3200];
const TOPICS = { job: "Jobs", "job.ended": "Ended jobs", work: "Work", node: "Nodes", alien: "Aliens", queue: "Queues", cluster: "Clusters", source: "Sources", user: "Clients" };
const LOOKS = { started: "running", submitted: "pending", created: "waiting", released: "pending", requeued: "pending", retried: "waiting", resumed: "ok", found: "aliens", gone: "ok", node_lost: "lost", swap_ended: "ok", removed: "cancelled" };

function What({ event }) {
  const [topic, change] = event.kind.split(".");
  const state = change === "ended" ? (event.job ?? event.work).state : change;
  const look = change === "ended" ? state : (LOOKS[change] ?? (["added", "decided", "connected", "left"].includes(change) ? "defined" : change));
  return html`<${Badge} state=${look}>${topic} ${words(state)}<//>`;
}

function subject({ kind, cluster, subject: name, job }) {
  const ref = `${cluster}:${name}`;
  const [text, href] = {
    job: [ref, job && jobLink(job)],
    node: [ref, link("nodes", ref)],
    alien: [ref, link("nodes", ref)],
    work: [name, link("work", name)],
    queue: [ref, link("history", null, { cluster, queue: name })],
    source: [name, link("sources")],
    cluster: [name, link("overview")],
  }[kind.split(".")[0]] ?? [name];
  return href ? html`<a class="id" href=${href}>${text}</a>` : text;
}

function summary({ job, work, alien, node, queue, error, detail }) {
  const joined = (...parts) => parts.filter(Boolean).join(" · ");
  if (job) return joined(job.name, job.user, outcome(job));
  if (work) return joined(work.name, work.owner, work.reason);
  if (alien) return joined(alien.command, alien.user, `process ${alien.pid}`);
  const record = node ?? queue;
  return record ? (record.reason ?? record.native_state) : (error ?? detail);
}

const COLUMNS = [
  { title: "When", cell: ({ at }) => html`<time class="muted" datetime=${at}><span class="spare">${moment(at).slice(0, 11)}</span>${moment(at).slice(11)}</time>` },
  { title: "What", cell: (event) => html`<${What} event=${event} />` },
  { title: "Subject", cell: subject },
  { title: "Note", wraps: true, spare: true, cell: summary },
];

export function Events({ params: { cluster, kind, ...params } }) {
  const [isPaused, setPaused] = useState(false);
  const limit = clamp(Math.floor(params.limit) || 0, FEWEST, MOST);
  const events = useData("events", { cluster, kind, limit }, isPaused ? [] : ["events"]);
  const toggle = () => (setPaused(!isPaused), isPaused && events.reload());
  const more =
    limit < MOST
      ? html`<button onClick=${() => setParams({ limit: limit * 2 }, { replace: true })}>Show older events</button>`
      : html`<span class="muted">These are the last ${count(MOST)}; <code>qherd events</code> has the rest.</span>`;
  return html`<${Heading} title="Events">
      <${Choose} name="kind" label="Kind" options=${[["", "All kinds"], ...Object.entries(TOPICS)]} />
      <${ChooseCluster} />
      <button onClick=${toggle}><${Icon} name=${isPaused ? "play" : "pause"} />${isPaused ? "Follow" : "Pause"}</button>
    <//>
    <${Card} title="Latest events" kind="feed" note=${isPaused ? "Paused" : "The newest first, as they come"}>
      <${Progress} of=${events} />
      ${events.data?.length > 0 && html`<${Table} columns=${COLUMNS} rows=${events.data.toReversed()} keyOf=${(event) => event.seq} />`}
      ${events.data?.length === 0 && html`<${Empty} title="No such event yet.">Changes to jobs, nodes, queues and clusters appear here as qherd sees them.<//>`}
    <//>
    ${events.data?.length >= limit && html`<div class="toolbar">${more}</div>`}`;
}
