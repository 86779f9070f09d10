import { post } from "../lib/api.js";
import { useData } from "../lib/data.js";
import { draft, edit, freshKey, requestOf, SIZE_UNITS, TIME_UNITS } from "../lib/draft.js";
import { count } from "../lib/format.js";
import { go, link } from "../lib/route.js";
import { html, useLayoutEffect, useRef, useState, useStore } from "../lib/ui.js";
import { Card, Empty, Facts, Fault, Heading, Progress } from "../parts/bits.js";
import { useChoices } from "../parts/filters.js";

const LARGEST_SCRIPT = 4 << 20;

export function Submit({ params }) {
  const choices = useChoices();
  const open = choices.data?.filter((choice) => choice.may_submit);
  useLayoutEffect(() => {
    const { cluster, queue = "", cpus = "", gpus = "" } = params;
    if (cluster) edit({ cluster, queue, cpus, gpus });
  }, [params.cluster, params.queue]);
  return html`<${Heading} title="Submit a job" />
    <${Progress} of=${choices} />
    ${open?.length === 0 && html`<${Empty} title="You may not submit to any cluster.">An administrator can give you a token that may.<//>`}
    ${open?.length > 0 && html`<${Form} choices=${open} />`}`;
}

function Form({ choices }) {
  const given = useStore(draft);
  // This machine may be a login node, so it is chosen unasked only when there is nothing else.
  const usual = choices.find((choice) => choice.cluster !== "local") ?? choices[0];
  const { cluster, queues } = choices.find((choice) => choice.cluster === given.cluster) ?? usual;
  const queue = queues.some((own) => own.name === given.queue) ? given.queue : "";
  const values = { ...given, cluster, queue };
  const classes = (useData("classes", null, []).data ?? []).filter((own) => own.policy === "fair_share");
  const [{ isBusy, error, plan, of }, setState] = useState({});
  const form = useRef();

  async function send(isDryRun) {
    if (isBusy || !form.current.reportValidity()) return;
    setState({ isBusy: true });
    try {
      const request = requestOf(values);
      if (isDryRun) return setState({ of: given, plan: await post("work/dry-run", request) });
      const work = await post("work", request, { wait: 0 });
      freshKey();
      go(link("work", work.id));
    } catch (error) {
      if (!isDryRun && (error.status === 0 || error.status >= 500)) {
        error.message += ". Press Submit again with nothing changed: it cannot be submitted twice";
      }
      setState({ error });
    }
  }

  async function load({ target }) {
    const [file] = target.files;
    try {
      if (file.size > LARGEST_SCRIPT) throw new Error("it is larger than the limit of 4 MB");
      const bytes = await file.arrayBuffer();
      edit({ script: textOf(bytes), script_name: file.name });
      setState({});
    } catch (error) {
      setState({ error: new Error(`cannot open ${file.name}: ${error.message}`) });
    }
    target.value = "";
  }

  const bound = (name) => ({ name, value: values[name] ?? "", onInput: (event) => edit({ [name]: event.target.value }) });
  const input = (name, more) => html`<input autocomplete="off" ...${bound(name)} ...${more} />`;
  const select = (name, options, more) =>
    html`<select ...${bound(name)} ...${more}>${options.map(([value, text = value]) => html`<option key=${value} value=${value}>${text}</option>`)}</select>`;
  const field = (label, control) => html`<label class="field">${label}${control}</label>`;
  const whole = (name) => input(name, { type: "number", min: 1, max: 1e9 });
  const amount = (label, name, units) =>
    html`<div class="amount">
      ${field(label, input(name, { type: "number", min: 0.001, step: "any" }))}
      ${select(`${name}_unit`, Object.keys(units).map((unit) => [unit]), { "aria-label": `Unit of ${name}` })}
    </div>`;
  const queueOption = (own) => [own.name, own.up ? `${own.name} (${count(own.idle_cpus) ?? "?"} CPUs idle)` : `${own.name} (down)`];

  return html`<form ref=${form} class="stack" onSubmit=${(event) => (event.preventDefault(), send(true))}>
    <div class="columns">
      <${Card} title="Script" kind="script" controls=${html`<label class="button">Open a file<input class="unseen" type="file" onChange=${load} /></label>`}>
        <textarea aria-label="Script" required spellcheck=${false} autocapitalize="off" wrap="off" ...${bound("script")} />
      <//>
      <${Card} title="Options" note="An empty one is left to the script and the cluster">
        <div class="fields">
          ${field("Cluster", select("cluster", choices.map((choice) => [choice.cluster])))}
          ${field("Queue", select("queue", [["", "Default"], ...queues.map(queueOption)]))}
          ${field("Name", input("name", { maxlength: 200 }))} ${field("Account", input("account", { maxlength: 200 }))}
          ${amount("Time limit", "time", TIME_UNITS)} ${amount("Memory on each node", "memory", SIZE_UNITS)}
          ${field("CPUs on each node", whole("cpus"))} ${field("GPUs on each node", whole("gpus"))}
          ${field("Nodes", whole("nodes"))} ${field("Array tasks", input("array", { placeholder: "Such as 1-100" }))}
          ${field("Class", select("class", [["", "Default"], ...classes.map((own) => [own.name])]))}
          ${field("Working directory", input("chdir"))}
          ${field("Start after", input("after", { placeholder: "Such as w12 or atlas:4711" }))}
          ${field("Variables", html`<textarea rows="1" placeholder="NAME=value, one a line" ...${bound("env")} />`)}
        </div>
      <//>
    </div>
    <${Fault} error=${error} />
    <div class="toolbar">
      <button type="button" class="primary" aria-disabled=${isBusy} onClick=${() => send(false)}>Submit</button>
      <button aria-disabled=${isBusy}>Dry run</button>
      <span class="muted">${isBusy ? "Working…" : "A dry run shows what would be sent, and sends nothing."}</span>
    </div>
    ${of === given && html`<${Plan} plan=${plan} />`}
  </form>`;
}

function textOf(bytes) {
  try {
    if (new Uint8Array(bytes).includes(0)) throw new TypeError();
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("it is not UTF-8 text; save it so, or send it with qherd submit");
  }
}

function Plan({ plan }) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const variables = Object.entries(plan.environment).map(([name, value]) => `${name}=${quoted(value)}`);
  const facts = {
    Cluster: [plan.cluster, plan.route].filter(Boolean).join(": "),
    Directory: html`<code>${plan.directory}</code>`,
    Command: plan.command.length > 0 && html`<code>${plan.command.map(quoted).join(" ")}</code>`,
    Variables: variables.length > 0 && html`<code>${variables.join(" ")}</code>`,
  };
  return html`<${Card} title="What would be sent"><${Facts} of=${facts} /><pre class="output" tabindex="0">${plan.script}</pre><//>`;
}
