import { useData } from "../lib/data.js";
import { count, plural, size, sum } from "../lib/format.js";
import { link, queryString } from "../lib/route.js";
import { isAdministrator } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { allRows, SelectionBar } from "../parts/actions.js";
import { Ago, Card, Empty, Heading, Meter, orUnknown, Progress, Stats } from "../parts/bits.js";
import { Choose, ChooseCluster, ChooseQueue, named, Search, Switch } from "../parts/filters.js";
import { CellLink, Grid, useRows, useSelection } from "../parts/grid.js";
import { HeatMaps } from "../parts/heat-map.js";
import { Badge } from "../parts/icons.js";
import { Aliens, conditionOf, DrainButton, hasScheduler, nodeRef, ResumeButton } from "../parts/node-actions.js";

const PAUSE = 2000;
const MOST_ALIENS = 100;
const TROUBLES = ["down", "defined", "drained", "swapping", "aliens"];
const CONDITIONS = named([...TROUBLES, "up"], "Any condition").toSpliced(1, 0, [TROUBLES.join(), "any trouble"]);
const FIGURES = [["", "CPUs"], ["memory", "Memory"], ["gpus", "GPUs"]];
const nodeLink = (node) => link("nodes", nodeRef(node));

const COLUMNS = [
  { title: "Node", sort: "name", width: 120, grow: 1, cell: (node) => html`<${CellLink} kind="id" href=${nodeLink(node)}>${node.name}<//>` },
  { title: "Cluster", sort: "cluster", width: 84, spare: 3, cell: (node) => node.cluster },
  { title: "Condition", sort: "status", width: 110, cell: (node) => html`<${Badge} state=${conditionOf(node)} />` },
  { title: "CPUs", sort: "-used_cpus", width: 140, spare: 1, cell: (node) => html`<${Meter} used=${node.used_cpus} total=${node.cpus} />` },
  { title: "Memory", sort: "-used_memory", width: 200, spare: 4, cell: (node) => html`<${Meter} used=${node.used_memory} total=${node.memory} format=${size} />` },
  { title: "GPUs", sort: "-used_gpus", width: 110, spare: 5, cell: (node) => html`<${Meter} used=${node.used_gpus} total=${node.gpus} />` },
  { title: "Swap", sort: "-used_swap", width: 76, right: true, spare: 6, cell: (node) => orUnknown(size(node.used_swap)) },
  { title: "Aliens", width: 60, right: true, spare: 7, cell: (node) => orUnknown(node.aliens?.length) },
  { title: "Heard", width: 96, right: true, muted: true, spare: 8, cell: (node) => node.heartbeat && html`<${Ago} at=${node.heartbeat.heard_at} />` },
  { title: "Reason or state", width: 140, grow: 1.5, muted: true, spare: 2, cell: (node) => node.reason ?? node.probe_error ?? node.native_state },
];

export function Nodes({ params }) {
  const { cluster, queue, search, sort } = params;
  const filter = { cluster, queue, search, condition: params.condition?.split(",") };
  const summary = useData("page/node-map", { cluster, queue }, ["nodes"], PAUSE);
  const { totals, maps } = summary.data ?? {};
  const rows = useRows("page/nodes", { ...filter, sort }, ["nodes"]);
  const chosen = useSelection(nodeRef, queryString(filter), async () => (await allRows("page/nodes", filter))?.filter(hasScheduler));
  const selection = isAdministrator() ? { ...chosen, allows: hasScheduler } : null;
  const figure = FIGURES.some(([name]) => name && name === params.shade) ? params.shade : "cpus";
  const empty = html`<${Empty} title="No node matches."><a href=${link("nodes")}>Clear the filters</a><//>`;

  return html`<${Heading} title="Nodes"><${ChooseCluster} /><${ChooseQueue} /><//>
    ${totals && html`<${Totals} totals=${totals} maps=${maps} />`}
    <${Card} title="Map" note="Shaded by what jobs have been given" controls=${html`<${Switch} name="shade" label="Shade by" options=${FIGURES} />`}>
      <${Progress} of=${summary} />
      ${maps && (maps.length ? html`<${HeatMaps} maps=${maps} figure=${figure} />` : html`<${Empty} title="No nodes are known here." />`)}
    <//>
    ${totals?.aliens > 0 && html`<${AllAliens} cluster=${cluster} />`}
    <div class="toolbar">
      <${Search} label="Search name, state, reason" />
      <${Choose} name="condition" label="Condition" options=${CONDITIONS} />
      <span class="muted" role="status">${rows.data && `${plural(rows.total, "node")}${sort ? "" : ", trouble first"}`}</span>
    </div>
    <${Grid} label="Nodes" rows=${rows} columns=${COLUMNS} linkOf=${nodeLink} selection=${selection} empty=${empty} />
    <${SelectionBar} selection=${selection}>
      <${DrainButton} nodes=${chosen.rows} onDone=${chosen.clear} /><${ResumeButton} nodes=${chosen.rows} onDone=${chosen.clear} />
    <//>`;
}

function Totals({ totals, maps }) {
  const share = (used, total, format) =>
    total === null ? null : html`${orUnknown(format(used))}<small> / ${format(total)}</small>`;
  const figures = {
    Up: count(totals.up),
    Down: count(totals.down),
    Drained: count(sum(maps.map((map) => map.drained))),
    Defined: count(totals.defined),
    Probed: count(totals.probed),
    Memory: size(totals.memory),
    "Shares in use": share(totals.used_shares, totals.shares, count),
    "Swap, where probed": share(totals.used_swap, totals.swap, size),
    Aliens: count(totals.aliens),
  };
  return html`<${Stats} of=${figures} />`;
}

function AllAliens({ cluster }) {
  const aliens = useData("processes", { cluster, aliens: true, limit: MOST_ALIENS }, ["nodes"], PAUSE);
  const note = `Processes that belong to no job${aliens.total > MOST_ALIENS ? `: the first ${MOST_ALIENS} of ${count(aliens.total)}` : ""}`;
  return html`<${Card} title="Aliens" note=${note} kind="bounded">
    <${Progress} of=${aliens} />${aliens.data && html`<${Aliens} processes=${aliens.data} />`}
  <//>`;
}
