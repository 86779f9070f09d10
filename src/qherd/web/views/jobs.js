import { get } from "../lib/api.js";
import { count, plural } from "../lib/format.js";
import { status } from "../lib/live.js";
import { go, link, queryString, setParams } from "../lib/route.js";
import { isAdministrator, maySubmit } from "../lib/session.js";
import { isFolded, refOf } from "../lib/states.js";
import { html, useStore } from "../lib/ui.js";
import { ActionButtons, allRows, SelectionBar } from "../parts/actions.js";
import { Ago, Empty, Heading } from "../parts/bits.js";
import { Chip, Choose, ChooseCluster, ChooseQueue, ChooseWhose, named, Search } from "../parts/filters.js";
import { Grid, useRows, useSelection } from "../parts/grid.js";
import { JOB, jobLink } from "../parts/job-columns.js";

const STATES = [
  ...named(["active", "running"], "Any state"),
  ["pending,held", "waiting"],
  ..."pending held suspended finishing unknown ended completed failed timeout cancelled gone".split(" ").map((s) => [s, s]),
];
const FILTERS = ["search", "state", "cluster", "queue", "user", "parent"];

export function Jobs({ params }) {
  const { search, cluster, queue, user, parent, sort } = params;
  const isEveryones = Boolean(params.all || user);
  const filter = { all: isEveryones, search, cluster, queue, user: user?.trim(), parent, state: params.state?.split(",") };
  const listed = { ...filter, fold: !(parent || params.unfold) };
  const rows = useRows("jobs", { ...listed, sort }, ["jobs"]);
  const keyOf = (job) => (isFolded(job) ? `${refOf(job)} ${job.state}` : refOf(job));
  const chosen = useSelection(keyOf, queryString(listed), () => allRows("jobs", listed));
  const selection = isAdministrator() || (maySubmit() && !isEveryones) ? chosen : null;
  const targets = () => chosen.rows().map((job) => targetOf(job, filter));
  const columns = Object.values({ ...JOB, user: isEveryones && JOB.user, cluster: !cluster && JOB.cluster });

  const total = rows.data && html`<span class="count" role="status">${count(rows.total)}</span>`;
  return html`<${Heading} title="Jobs" aside=${total}>
      <${DataAge} cluster=${cluster} isEveryones=${isEveryones} />
      <${ChooseWhose} />
    <//>
    <div class="toolbar">
      <${Search} label="Search id, name, user, account, node" />
      <${Choose} name="state" label="State" options=${STATES} />
      <${ChooseCluster} />
      <${ChooseQueue} />
      ${isEveryones && html`<span class="narrow"><${Search} name="user" label="User" /></span>`}
      ${parent
        ? html`<${Chip} name="parent">Tasks of ${parent}<//>`
        : html`<label class="inline">
            <input type="checkbox" checked=${!params.unfold} onChange=${() => setParams({ unfold: params.unfold ? null : 1 })} />
            Fold arrays
          </label>`}
    </div>
    <${Grid} label="Jobs" rows=${rows} columns=${columns} linkOf=${jobLink} selection=${selection} empty=${html`<${Nothing} params=${params} />`} />
    <${SelectionBar} selection=${selection}><${ActionButtons} targets=${targets} onDone=${chosen.clear} /><//>`;
}

/** A folded row has its array's id, which would also name the tasks that the row leaves out. */
function targetOf(job, filter) {
  if (!isFolded(job)) return { ref: refOf(job), name: job.name };
  const own = { ...filter, cluster: job.cluster, parent: job.parent, state: job.state };
  return {
    ref: refOf(job),
    name: `${job.name} (${plural(job.tasks, `${job.state} task`)})`,
    parts: async () => (await get("jobs", own)).map(refOf),
  };
}

function DataAge({ cluster: only, isEveryones }) {
  const clusters = (useStore(status)?.clusters ?? []).filter(({ name }) => !only || name === only);
  const times = clusters.map((c) => (isEveryones && c.all_observed_at) || c.observed_at).filter(Boolean);
  return times.length > 0 && html`<span class="muted spare">As of <${Ago} at=${Math.min(...times.map(Date.parse))} /></span>`;
}

function Nothing({ params }) {
  const everyones = !params.all && html`<a href=${link("jobs", null, { ...params, all: 1 })}>See everyone's</a>`;
  if (FILTERS.some((name) => params[name])) {
    const clear = () => go(link("jobs", null, { all: params.all }));
    return html`<${Empty} title="No job matches.">
      <button class="link" onClick=${clear}>Clear the filters</button>${everyones && " · "}${everyones}
    <//>`;
  }
  return html`<${Empty} title=${params.all ? "No jobs are listed." : "You have no jobs just now."}>
    ${maySubmit() && html`<a href=${link("submit")}>Submit one</a>${everyones && " · "}`}${everyones}
  <//>`;
}
