// The frame around every view: signing in, navigation and notices.

import { call } from "../lib/api.js";
import { useData } from "../lib/data.js";
import { lostAt, status } from "../lib/live.js";
import { link, route } from "../lib/route.js";
import { maySubmit, me, setToken, token } from "../lib/session.js";
import { localLast, stateOf, troubleFirst } from "../lib/states.js";
import { switchTheme, theme } from "../lib/theme.js";
import { html, useErrorBoundary, useLayoutEffect, useRef, useStore } from "../lib/ui.js";
import { Age, Empty, Heading } from "../parts/bits.js";
import { closeDialog, DialogHost, showError } from "../parts/dialog.js";
import { Badge, Icon } from "../parts/icons.js";
import { listenForKeys, showKeys } from "../parts/keys.js";
import { Notices } from "../parts/notices.js";
import { Events } from "./events.js";
import { History } from "./history.js";
import { Job } from "./job.js";
import { Jobs } from "./jobs.js";
import { Node } from "./node.js";
import { Nodes } from "./nodes.js";
import { Overview } from "./overview.js";
import { Sharing } from "./sharing.js";
import { SignIn } from "./sign-in.js";
import { Sources } from "./sources.js";
import { Submit } from "./submit.js";
import { Work } from "./work.js";

const VIEWS = [
  { name: "overview", title: "Overview", key: "o", list: Overview },
  { name: "jobs", title: "Jobs", key: "j", list: Jobs, detail: Job },
  { name: "work", title: "Work", key: "w", list: Work, detail: Job },
  { name: "nodes", title: "Nodes", key: "n", list: Nodes, detail: Node },
  { name: "sharing", title: "Sharing", key: "s", list: Sharing },
  { name: "sources", title: "Sources", key: "r", list: Sources },
  { name: "history", title: "History", key: "h", list: History },
  { name: "events", title: "Events", key: "e", list: Events },
];
const SUBMIT = { name: "submit", title: "Submit", key: "u", list: Submit };
const MOST_CLUSTERS = 8;

export function App() {
  const session = useStore(token);
  return session ? html`<${Frame} key=${session} />` : html`<${SignIn} />`;
}

function Frame() {
  // The view's own request does not wait for this one. Until it is answered, no action is offered.
  const principal = useData("me", null, []);
  me.set(principal.data ?? { name: "", role: null });
  const { view: name, subject, params } = useStore(route);
  const views = maySubmit() ? [...VIEWS, SUBMIT] : VIEWS;
  const view = [...VIEWS, SUBMIT].find((own) => own.name === name);
  const main = useRef();
  useLayoutEffect(() => listenForKeys(views), [views.length]);
  useLayoutEffect(() => closeDialog, []);
  useLayoutEffect(() => {
    main.current.scrollTop = 0;
    main.current.focus({ preventScroll: true });
  }, [name, subject]);
  return html`<div class="frame">
    <${Sidebar} current=${name} views=${views} />
    <main ref=${main} tabindex="-1">
      <div class="notices"><${Notices} cluster=${params.cluster} /></div>
      ${view
        ? html`<${View} key="${name}/${subject}" of=${(subject && view.detail) || view.list} subject=${subject} params=${params} />`
        : html`<${Heading} title="No such page" /><${Empty} title="The address names no page of qherd's." />`}
    </main>
    <${DialogHost} />
  </div>`;
}

function View({ of, ...props }) {
  const [error] = useErrorBoundary((fault) => reportError(fault));
  if (!error) return html`<${of} ...${props} />`;
  return html`<${Empty} title="This view cannot be shown.">
    ${error.message} <button class="link" onClick=${() => location.reload()}>Reload the page</button>
  <//>`;
}

function Sidebar({ current, views }) {
  const [server, lost] = [useStore(status), useStore(lostAt)];
  const clusters = troubleFirst(localLast(server?.clusters ?? [], "name"));
  const otherTheme = useStore(theme) === "dark" ? "Light theme" : "Dark theme";
  const tool = (icon, label, onClick) =>
    html`<button class="quiet tool-${icon}" title=${label} aria-label=${label} onClick=${onClick}><${Icon} name=${icon} /></button>`;
  const entry = ({ name, title }) =>
    html`<a href=${link(name)} aria-current=${name === current ? "page" : undefined}>
      <${Icon} name=${name} />${title}
      ${name === "work" && server?.unsettled > 0 && html`<span title="Unsettled"><${Badge} state="unsettled">${server.unsettled}<//></span>`}
    </a>`;
  const health = (cluster) =>
    html`<li key=${cluster.name}>
      <span class="clip">${cluster.name}</span>
      ${cluster.status === "ok"
        ? html`<span class="muted"><${Age} at=${cluster.observed_at} suffix=" old" /></span>`
        : html`<${Badge} state=${stateOf(cluster)} />`}
    </li>`;
  return html`<aside class="sidebar">
    <div class="brand">
      <img src="web/icon.svg" alt="" width="22" height="22" />qherd
      <span class="connection">
        ${lost ? html`<${Badge} state="lost">offline<//>` : server && html`<${Badge} state="ok">live<//>`}
      </span>
    </div>
    ${maySubmit() && html`<a class="button primary new" href=${link("submit")}><${Icon} name="plus" />Submit</a>`}
    <nav aria-label="Pages">${VIEWS.map(entry)}</nav>
    <ul class="health" aria-label="Age of each cluster's data">
      ${clusters.slice(0, MOST_CLUSTERS).map(health)}
      ${clusters.length > MOST_CLUSTERS && html`<li><a href=${link("overview")}>All ${clusters.length} clusters</a></li>`}
    </ul>
    <div class="account">
      <span class="who"><span class="clip">${me.get().name}</span><span class="muted">${me.get().role}</span></span>
      ${tool("keys", "Keys", () => showKeys(views))}${tool("theme", otherTheme, switchTheme)}${tool("leave", "Sign out", signOut)}
    </div>
  </aside>`;
}

async function signOut() {
  try {
    await call("DELETE", "sessions/current");
  } catch (error) {
    if (!error.isRefusal) return showError("You are still signed in", error);
  }
  setToken(null);
}
