// Classes, services, reservations and the slices that drivers get.

import { post } from "../lib/api.js";
import { useData } from "../lib/data.js";
import { count, plural, size, sum, words } from "../lib/format.js";
import { link } from "../lib/route.js";
import { owns } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { askToAct } from "../parts/actions.js";
import { Age, Card, Empty, Heading, Meter, Progress, Table } from "../parts/bits.js";
import { confirm } from "../parts/dialog.js";
import { ChooseCluster } from "../parts/filters.js";
import { Badge } from "../parts/icons.js";

const MOST_LINKS = 12;
const MOST_SLICES_DRAWN = 40;

export function Sharing({ params: { cluster } }) {
  const classes = useData("classes", { cluster }, ["work"]);
  const holdings = useData("page/holdings", { cluster }, ["work"]);
  const works = holdings.data ?? [];
  const parts = Map.groupBy(works, (work) => work.inside ?? work.parent);
  const partsOf = (work) => parts.get(work.id) ?? [];
  const section = (title, note, rows, columns, command) =>
    html`<${Card} title=${title} note=${note}>
      ${rows.length
        ? html`<${Table} columns=${columns} rows=${rows} keyOf=${(work) => work.id} />`
        : html`<${Empty} title="None just now."><code>${command}</code> starts one.<//>`}
    <//>`;
  const pools = works.filter((work) => work.role === "pool");

  return html`<${Heading} title="Sharing"><${ChooseCluster} /><//>
    <${Card} title="Classes" note="Lower priority numbers go first; within one, capacity is divided by weight">
      <${Progress} of=${classes} />
      ${classes.data && html`<${Table} columns=${classColumns(classes.data)} rows=${classes.data.toSorted((a, b) => a.priority - b.priority || b.weight - a.weight)} />`}
    <//>
    <${Progress} of=${holdings} />
    ${holdings.data && [
      section("Services", "Instances that are kept running", works.filter((w) => w.kind === "service" && !w.role), serviceColumns(partsOf), "qherd service start --name NAME -- COMMAND"),
      section("Reservations", "Resources held until they are released", works.filter((w) => w.kind === "reservation" && !w.role), reservationColumns(partsOf), "qherd reserve --memory 8G --time 2h"),
      section("Drivers", "Each gets slices of a shared reservation", works.filter((w) => w.role === "driver"), driverColumns(partsOf), "qherd drive --time 2h -- COMMAND"),
      pools.length > 0 && section("Driver slices", "qherd asks for these reservations, and returns them", pools, poolColumns(partsOf)),
    ]}`;
}

function classColumns(all) {
  const inUse = sum(all.map((own) => own.running_cpus));
  const caps = (own) =>
    Object.entries({ CPUs: count(own.max_cpus), memory: size(own.max_memory), "CPUs a user": count(own.max_user_cpus), "memory a user": size(own.max_user_memory) })
      .flatMap(([what, cap]) => (cap ? [`${cap} ${what}`] : []))
      .concat(own.users ? [`only ${own.users.join(", ") || "qherd itself"}`] : [], own.preemptable ? ["preemptable"] : [])
      .join(" · ");
  return [
    { title: "Class", cell: (own) => html`${own.name} ${own.default && html`<span class="tag">default</span>`}` },
    { title: "Policy", spare: true, cell: (own) => words(own.policy) },
    { title: "Priority", right: true, spare: true, cell: (own) => own.priority },
    { title: "Weight", right: true, cell: (own) => own.policy === "fair_share" && own.weight },
    { title: "Waiting", right: true, cell: (own) => count(own.waiting) },
    { title: "Running", right: true, cell: (own) => count(own.running) },
    { title: "Share of CPUs in use", spare: true, cell: (own) => own.running_cpus > 0 && html`<${Meter} used=${own.running_cpus} total=${inUse} />` },
    { title: "Memory", right: true, spare: true, cell: (own) => own.running_memory > 0 && size(own.running_memory) },
    { title: "Limits", spare: true, wraps: true, cell: caps },
  ];
}

const workLink = (work) => html`<a class="id" href=${link("work", work.id)}>${work.id}</a>`;

function columnsAround(own, buttons) {
  return [
    { title: "Work", cell: workLink },
    { title: "Name", wraps: true, cell: (work) => work.name },
    { title: "State", cell: (work) => html`<${Badge} state=${work.state} />` },
    ...own,
    { title: "Owner", spare: true, cell: (work) => work.owner },
    { title: "Cluster", spare: true, cell: (work) => work.cluster },
    { title: "Age", right: true, spare: true, cell: (work) => html`<${Age} at=${work.created_at} />` },
    { title: "Note", spare: true, wraps: true, cell: (work) => html`<span class="muted">${work.reason}</span>` },
    buttons && { title: "", right: true, cell: (work) => owns(work) && buttons(work) },
  ];
}

function partsColumn(title, partsOf) {
  const entry = (part) => html`<a href=${link("work", part.id)} title=${part.state}><${Badge} state=${part.state}>${part.id}<//></a> `;
  const cell = (work) => {
    const parts = partsOf(work);
    return [parts.slice(0, MOST_LINKS).map(entry), parts.length > MOST_LINKS && `and ${count(parts.length - MOST_LINKS)} more`];
  };
  return { title, spare: true, wraps: true, cell };
}

function endButton(work, verb, noun) {
  const ask = () => askToAct("cancel", [{ ref: work.id, name: work.name }], { verb, noun });
  return html`<button class="risky small" onClick=${ask}>${verb}</button>`;
}

function serviceColumns(partsOf) {
  const scale = (work) =>
    confirm({
      title: `Scale ${work.name}`,
      verb: "Scale",
      body: html`<label class="field">Instances<input name="instances" type="number" min="0" max="1000" required defaultValue=${work.instances} /></label>`,
      act: async ({ instances }) => void (await post(`work/${work.id}/scale`, { instances: Number(instances) })),
    });
  return columnsAround(
    [{ title: "Healthy", cell: (work) => `${work.healthy} of ${work.instances}` }, partsColumn("Instances", partsOf)],
    (work) => html`<button class="small" onClick=${() => scale(work)}>Scale</button> ${endButton(work, "Stop", "service")}`,
  );
}

const HOST = { title: "Host", spare: true, cell: (work) => work.host };

const reservationColumns = (partsOf) =>
  columnsAround([HOST, partsColumn("Running inside", partsOf)], (work) => endButton(work, "Release", "reservation"));

function driverColumns(partsOf) {
  const slices = (work) => html`${plural(work.slices, "slice")}${work.inside && html` of ${workLink({ id: work.inside })}`}`;
  return columnsAround([{ title: "Slices", cell: slices }, partsColumn("Workers", partsOf)], (work) => endButton(work, "Cancel", "driver"));
}

function poolColumns(partsOf) {
  function slices(pool) {
    const used = sum(partsOf(pool).map((driver) => driver.slices));
    if (pool.slices > MOST_SLICES_DRAWN) return html`<${Meter} used=${used} total=${pool.slices} />`;
    const cells = Array.from({ length: pool.slices }, (_, index) => html`<i class=${index < used && "taken"} />`);
    return html`<span class="slices" aria-hidden="true">${cells}</span> ${used} of ${pool.slices}`;
  }
  return columnsAround([{ title: "Slices in use", cell: slices }, partsColumn("Drivers", partsOf), HOST]);
}
