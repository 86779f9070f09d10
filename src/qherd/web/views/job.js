// One job, array or piece of work.

import { get, post, segment } from "../lib/api.js";
import { useData } from "../lib/data.js";
import { count, duration, outcome, plural, sentence, size, sum } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { link } from "../lib/route.js";
import { isAdministrator } from "../lib/session.js";
import { QUEUED, refOf, STARTED } from "../lib/states.js";
import { html } from "../lib/ui.js";
import { ActionButtons } from "../parts/actions.js";
import { Card, Empty, Facts, Heading, Notice, orUnknown, Progress } from "../parts/bits.js";
import { confirm, showError } from "../parts/dialog.js";
import { Badge } from "../parts/icons.js";
import { runTime, tasksLink } from "../parts/job-columns.js";
import { Output } from "../parts/output.js";
import { Timeline } from "../parts/timeline.js";

export function Job({ subject, params }) {
  const story = useData(`page/jobs/${segment(subject)}`, null, ["jobs", "work"]);
  const back = subject.includes(":") ? ["Jobs", link("jobs")] : ["Work", link("work")];
  if (!story.data) {
    const search = () => get(`jobs/${segment(subject)}`).then(refresh, (error) => showError("It was not found", error));
    return html`<${Heading} title=${subject} back=${back} />
      ${story.error?.status === 404
        ? html`<${Empty} title=${sentence(story.error.message)}>
            ${subject.includes(":") && html`It may be very new, or have ended long ago. <button class="link" onClick=${search}>Ask the cluster</button>`}
          <//>`
        : html`<${Progress} of=${story} />`}`;
  }
  const { detail, turns, is_own: isOwn } = story.data;
  const { work, state } = detail;
  const { job, states = {}, explanation } = detail.job ?? {};
  const tasks = sum(Object.values(states));
  const isArray = tasks > 1 && Boolean(job.array_tasks);
  const name = job?.name || work?.name || subject;
  const targets = () => [{ ref: subject, name: isArray ? `${name} (${plural(tasks, "task")})` : name }];
  const isWaiting = (own) => state === own || states[own] > 0;
  const actions = [(isWaiting("pending") || state === "waiting") && "hold", isWaiting("held") && "release", "cancel"];
  const why = explanation ?? sentence(work?.reason || null);
  const hasRun = job && !QUEUED.includes(job.state) && (job.started_at || job.stdout);

  return html`<${Heading} title=${name} back=${back} aside=${html`<${Badge} state=${state} /><code class="muted">${subject}</code>`}>
      ${isOwn && !detail.ended && html`<${ActionButtons} actions=${actions.filter(Boolean)} targets=${targets} />`}
    <//>
    <${Progress} of=${story} />
    ${state === "unsettled"
      ? html`<${Unsettled} work=${work} isOwn=${isOwn} />`
      : why && html`<${Notice} tone=${detail.ended ? "warn" : "wait"}>
          ${(["waiting", ...QUEUED].some(isWaiting)) && html`<strong>${QUEUED.includes(state) || !isArray ? "Why it waits" : "Why tasks wait"}: </strong>`}${why}
        <//>`}
    <div class="columns uneven">
      <div class="stack">
        <${Card} title="Timeline"><${Timeline} job=${job} work=${work} turns=${turns} state=${state} /><//>
        ${tasks > 1 && html`<${Tasks} job=${job} states=${states} />`}
        ${hasRun && !isArray &&
        (isOwn
          ? html`<${Output} key=${params.stream} subject=${subject} stream=${params.stream} isLive=${!detail.ended} />`
          : html`<${Empty} title="Its output is not yours to read." />`)}
      </div>
      <div class="stack">
        ${job && html`<${Card} title="Job" note=${tasks > 1 && `As for ${job.id}`}><${Facts} of=${jobFacts(job, isArray)} /><//>`}
        ${work && html`<${Card} title="Work"><${Facts} of=${workFacts(work)} /><//>`}
      </div>
    </div>`;
}

function Tasks({ job, states }) {
  const entry = ([state, tasks]) =>
    html`<a href=${tasksLink(job, state)}><${Badge} state=${state}>${count(tasks)} ${state}<//></a>`;
  return html`<${Card} title="Tasks" note="Each has its own output" controls=${html`<a href=${tasksLink(job)}>Unfold all</a>`}>
    <div class="badges">${Object.entries(states).map(entry)}</div>
  <//>`;
}

function Unsettled({ work, isOwn }) {
  const choice = (name, verb, body) => {
    const act = async (fields) => void (await post(`work/${work.id}/decision`, { choice: name, ...fields }));
    return html`<button onClick=${() => confirm({ title: `${verb}?`, verb, body, act })}>${verb}</button>`;
  };
  const idField = html`<label class="field">The job's id on ${work.cluster}<input name="job" required pattern="[^\\s:]+" /></label>`;
  return html`<${Notice}>
    <strong>It is not known whether this was submitted. </strong>${sentence(work.reason)} qherd never sends it again by
    itself, since it might then run twice.
    ${isOwn &&
    html`<div class="controls">
      ${choice("resubmit", "Submit it again", html`<p>If the first attempt did make a job, both will run.</p>`)}
      ${choice("abandon", "Abandon it", html`<p>It ends as gone. Any job that it made is left alone.</p>`)}
      ${isAdministrator() && choice("job", "Name its job", idField)}
    </div>`}
  <//>`;
}

function jobFacts(job, isArray) {
  const resources = [job.cpus && plural(job.cpus, "CPU"), job.gpus && plural(job.gpus, "GPU"), size(job.memory || null), job.node_count && plural(job.node_count, "node")];
  const among = (text, params) => text && html`<a href=${link("jobs", null, { all: 1, cluster: job.cluster, ...params })}>${text}</a>`;
  const isOneNode = job.nodes && !/[[,]/.test(job.nodes);
  const path = (text) => text && html`<code>${text}</code>`;
  return {
    Job: path(refOf(job)),
    "Scheduler's state": [job.native_state, job.reason, outcome(job)].filter(Boolean).join(" · "),
    "Expected start": job.state === "pending" && !job.expected_start_at && "The scheduler gives no estimate",
    User: among(job.user, { user: job.user }),
    Account: job.account,
    Queue: among(job.queue, { queue: job.queue?.split(",")[0] }),
    Resources: orUnknown(resources.filter(Boolean).join(" · ") || null),
    Nodes: isOneNode ? html`<a href=${link("nodes", `${job.cluster}:${job.nodes}`)}>${job.nodes}</a>` : job.nodes,
    "Run time": (job.started_at || STARTED.includes(job.state)) && runTime(job),
    "Time limit": duration(job.time_limit),
    "Part of": job.parent && !isArray && html`<a href=${link("jobs", `${job.cluster}:${job.parent}`)}>${job.parent}</a>`,
    Requeued: job.restarts > 0 && plural(job.restarts, "time"),
    "Depends on": job.dependency,
    Directory: path(job.workdir),
    "Output file": path(job.stdout),
    "Error file": path(job.stderr),
    Comment: job.comment,
  };
}

function workFacts(work) {
  const other = (id) => id && html`<a href=${link("work", id)}>${id}</a>`;
  return {
    Work: html`${other(work.id)} · ${work.role ?? work.kind}`,
    Owner: work.owner,
    Class: work.class,
    Cluster: work.cluster ?? "Not chosen yet",
    Route: work.route,
    "Part of": other(work.parent),
    Inside: other(work.inside),
    Healthy: work.instances !== null && `${work.healthy} of ${work.instances}`,
    Attempt: work.retries > 0 && `${work.attempt} of ${work.retries + 1}`,
    Uploaded: work.uploaded !== null && `${Math.floor(work.uploaded * 100)}%`,
    Message: work.message,
    Outputs: work.outputs.join(", "),
  };
}
