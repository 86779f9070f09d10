import { post, segment } from "../lib/api.js";
import { useData } from "../lib/data.js";
import { count, moment, sentence, words } from "../lib/format.js";
import { link } from "../lib/route.js";
import { isAdministrator } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Age, Card, Empty, Heading, Notice, Progress, Stats, Table } from "../parts/bits.js";
import { Chart } from "../parts/chart.js";
import { confirm, Message } from "../parts/dialog.js";
import { ChooseSpan, spanOf } from "../parts/filters.js";
import { Badge } from "../parts/icons.js";

function moves({ start, release, dry_run: isDryRun }) {
  const list = (verb, names) => names.length > 0 && `${verb} ${names.join(", ")}`;
  const what = [list("start", start), list("release", release)].filter(Boolean).join("; ") || "do nothing";
  return isDryRun ? `would ${what}` : what;
}

const DECISIONS = [
  { title: "When", cell: (decision) => moment(decision.at).slice(5) },
  { title: "Decision", wraps: true, cell: (decision) => html`${moves(decision)}<br /><span class="muted">${sentence(decision.reason)}</span>` },
];

export function Sources({ params }) {
  const sources = useData("sources", null, ["sources"]);
  return html`<${Heading} title="Node sources">${sources.data?.length > 0 && html`<${ChooseSpan} />`}<//>
    <${Progress} of=${sources} />
    ${sources.data?.map((source) => html`<${Source} key=${source.name} source=${source} span=${spanOf(params)} />`)}
    ${sources.data?.length === 0 &&
    html`<${Empty} title="No node source is configured.">
      A source starts nodes while jobs wait for them, and stops them afterwards. A <code>[sources.NAME]</code> table in the
      configuration makes one.
    <//>`}`;
}

function Source({ source, span }) {
  const history = useData(`page/sources/${segment(source.name)}`, { span }, ["sources", "jobs"], 2000);
  const { watch, policy, infrastructure } = source.settings;
  const state = source.paused ? "paused" : source.frozen ? "frozen" : "active";
  const nodes = [
    { title: "Node", cell: (node) => html`<a class="id" href=${link("nodes", `${watch}:${node.name}`)}>${node.name}</a>` },
    { title: "State", cell: (node) => html`<${Badge} state=${node.state} />` },
    { title: "For", right: true, cell: (node) => html`<${Age} at=${node.since} />` },
    { title: "Fault", wraps: true, cell: (node) => node.error },
  ];
  const figures = {
    "Jobs waiting for nodes": count(history.data?.series.waiting.at(-1)),
    "Nodes wanted": state === "active" ? count(source.wanted) : null,
    Nodes: count(source.nodes.length),
    Bounds: `${policy.min ?? 0} to ${policy.max}`,
    "Starts this hour": source.starts.length,
    "Failures in a row": source.failures,
  };
  return html`<${Card}
    title=${source.name}
    kind="source"
    note="Watches ${watch} · ${words(policy.kind)} policy · ${infrastructure.kind} nodes"
    controls=${html`${source.settings.dry_run && html`<span class="tag">dry run only</span>`}<${Badge} state=${state} />${isAdministrator() && html`<${Controls} source=${source} />`}`}
  >
    ${source.paused && html`<${Notice}>${sentence(source.paused)}<//>`}
    ${source.frozen && html`<${Notice}><strong>It decides nothing just now: </strong>${source.frozen}<//>`}
    <${Stats} of=${figures} />
    ${state === "active" && source.reason && html`<p class="remark plain">${sentence(source.reason)}</p>`}
    <${Progress} of=${history} />
    <div class="columns">
      ${history.data &&
      html`<div><h3>Demand</h3><${Chart} chart=${history.data} lines=${{ waiting: "Jobs waiting for nodes" }} height=${150} /></div>
        <div><h3>Nodes over time</h3><${Chart} chart=${history.data} lines=${{ nodes: "Nodes", wanted: "Wanted", busy: "Busy" }} height=${150} /></div>`}
      <div class="bounded">
        <h3>Decisions</h3>
        ${source.decisions.length ? html`<${Table} columns=${DECISIONS} rows=${source.decisions.toReversed()} />` : html`<${Empty} title="It has not started or released a node." />`}
      </div>
      <div class="bounded">
        <h3>Its nodes</h3>
        ${source.nodes.length ? html`<${Table} columns=${nodes} rows=${source.nodes} />` : html`<${Empty} title="None just now." />`}
      </div>
    </div>
  <//>`;
}

function Controls({ source }) {
  const path = `sources/${segment(source.name)}`;
  const button = (verb, text, act) =>
    html`<button onClick=${() => confirm({ title: `${verb}: ${source.name}`, verb, body: html`<p>${text}</p>`, act })}>${verb}</button>`;
  async function dryRun() {
    const decision = await post(`${path}/dry-run`);
    return html`<${Message} title="It ${moves(decision)}"><p>${sentence(decision.reason)}</p><//>`;
  }
  return [
    button("Dry run", "It polls the cluster and shows what it would do now. No node is touched.", dryRun),
    source.paused
      ? button("Resume", "It starts and releases nodes again, and its failures are forgotten.", async () => void (await post(`${path}/resume`)))
      : button("Pause", "It stops deciding. The nodes that it has started stay as they are.", async () => void (await post(`${path}/pause`))),
  ];
}
