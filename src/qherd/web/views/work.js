// What qherd was asked to run, including what no scheduler has yet.

import { useData } from "../lib/data.js";
import { count, sum } from "../lib/format.js";
import { link, queryString } from "../lib/route.js";
import { maySubmit, owns } from "../lib/session.js";
import { ENDED } from "../lib/states.js";
import { html } from "../lib/ui.js";
import { ActionButtons, allRows, SelectionBar } from "../parts/actions.js";
import { Ago, Empty, Heading } from "../parts/bits.js";
import { ChooseCluster, Switch } from "../parts/filters.js";
import { CellLink, Grid, useRows, useSelection } from "../parts/grid.js";
import { Badge } from "../parts/icons.js";

const GROUPS = [
  ["", "All", () => true],
  ["active", "Active", (state) => !ENDED.includes(state)],
  ["waiting", "Waiting", (state) => state === "waiting"],
  ["unsettled", "Unsettled", (state) => state === "unsettled"],
  ["ended", "Ended", (state) => ENDED.includes(state)],
];
const workLink = (work) => link("work", work.id);

function note(work) {
  const states = Object.entries(work.states);
  if (sum(states.map(([, tasks]) => tasks)) > 1) return states.map(([state, tasks]) => `${count(tasks)} ${state}`).join(", ");
  return work.exit_code ? `exit ${work.exit_code}` : work.reason;
}

const COLUMNS = [
  { title: "Work", width: 76, cell: (work) => html`<${CellLink} kind="id" href=${workLink(work)}>${work.id}<//>` },
  { title: "Name", width: 130, grow: 1, cell: (work) => work.name },
  { title: "State", width: 118, cell: (work) => html`<${Badge} state=${work.state} />` },
  { title: "Kind", width: 96, spare: 5, cell: (work) => work.role ?? work.kind },
  { title: "Owner", width: 92, spare: 3, cell: (work) => work.owner },
  { title: "Class", width: 96, spare: 6, cell: (work) => work.class },
  { title: "Job", width: 140, spare: 2, cell: (work) => (work.job ? `${work.cluster}:${work.job}` : work.cluster) },
  { title: "Asked", width: 108, right: true, muted: true, spare: 4, cell: (work) => html`<${Ago} at=${work.created_at} />` },
  { title: "Note", width: 180, grow: 2, muted: true, spare: 1, cell: note },
];

export function Work({ params: { cluster, state = "" } }) {
  const filter = { cluster, state };
  const counts = useData("page/work-counts", { cluster }, ["work"]).data;
  const rows = useRows("work", filter, ["work"]);
  const totalOf = (has) => sum(Object.entries(counts ?? {}).map(([own, number]) => (has(own) ? number : 0)));
  const group = GROUPS.find(([name]) => name === state)?.[2] ?? ((own) => own === state);
  const total = Math.max(totalOf(group), rows.data?.length ? rows.params.offset + rows.data.length : 0);
  const loadOwn = async () => (await allRows("work", filter))?.filter(owns);
  const chosen = useSelection((work) => work.id, queryString(filter), loadOwn);
  const selection = maySubmit() ? { ...chosen, allows: owns } : null;
  const targets = () => chosen.rows().map((work) => ({ ref: work.id, name: work.name }));
  const options = GROUPS.map(([name, label, has]) => [name, html`${label} <span class="muted">${counts && count(totalOf(has))}</span>`]);

  const empty = html`<${Empty} title=${state || cluster ? "No work matches." : "qherd has not been asked to run anything."}>
    Work is what goes through qherd, which follows it from the request to its end.
    ${maySubmit() && html` <a href=${link("submit")}>Submit a job</a>`}
  <//>`;
  return html`<${Heading} title="Work" />
    <div class="toolbar"><${Switch} name="state" label="State" options=${options} /><${ChooseCluster} /></div>
    <${Grid} label="Work" rows=${{ ...rows, total }} columns=${COLUMNS} linkOf=${workLink} selection=${selection} empty=${empty} />
    <${SelectionBar} selection=${selection}><${ActionButtons} targets=${targets} onDone=${chosen.clear} /><//>`;
}
