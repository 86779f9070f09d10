import { html, render } from "./lib/ui.js";
import { App } from "./parts/shell.js";

render(html`<${App} />`, document.getElementById("app"));
