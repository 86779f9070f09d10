import { html, render } from "./lib/ui.js";
import { App } from "./views/shell.js";

render(html`<${App} />`, document.getElementById("app"));
