// A job's life, from the request to its end or to what is expected next.

import { duration, moment, secondsBetween } from "../lib/format.js";
import { now } from "../lib/live.js";
import { ENDED, QUEUED } from "../lib/states.js";
import { classes, html } from "../lib/ui.js";
import { Age } from "./bits.js";

const capital = (word) => word[0].toUpperCase() + word.slice(1);

export function Timeline({ job, work, turns, state }) {
  const submitted = job?.submitted_at ?? work?.submitted_at;
  const started = job?.started_at ?? work?.started_at;
  const ended = ENDED.includes(state) && (job?.ended_at ?? work?.ended_at);
  const took = (verb, from, to) => from && to && `${verb} ${duration(secondsBetween(from, to))}`;
  const isExpected = QUEUED.includes(state) && secondsBetween(now(), job?.expected_start_at) > 0;
  const between = [
    { label: "Started", at: started, note: took("after waiting", submitted, started) },
    ...turns.map((turn) => ({ label: capital(turn.kind), at: turn.at, note: "when qherd saw it" })),
  ];
  // The first and last keep their places, since a scheduler's clock has whole seconds only.
  const steps = [
    { label: "Asked of qherd", at: work?.created_at, note: work && `by ${work.owner}` },
    { label: "Submitted", at: submitted },
    ...between.filter((step) => step.at).sort((a, b) => Math.trunc(secondsBetween(b.at, a.at)) || (b.label === "Started" ? -1 : 0)),
    { label: capital(state), at: ended, note: took("after running", started, ended) },
    { label: "Expected to start", at: isExpected && job.expected_start_at, isAhead: true },
    { label: "Reaches its time limit", at: job?.deadline_at, isAhead: true },
  ];
  const line = ({ label, at, note, isAhead }) =>
    html`<li class=${classes(isAhead && "ahead")}>
      <strong>${label}</strong>
      <span class="muted">${isAhead ? html`in <${Age} at=${at} ahead />` : note}</span>
      <time datetime=${at}>${moment(at)}</time>
    </li>`;
  return html`<ol class="timeline">${steps.filter((step) => step.at).map(line)}</ol>`;
}
