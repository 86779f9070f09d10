// The keys that work everywhere, and the list of all keys.

import { go, link } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Facts } from "./bits.js";
import { Message, showDialog } from "./dialog.js";

const CHORD_TIME = 1500;
const keys = (text) => text.split(" ").map((key) => html`<kbd>${key}</kbd> `);

export function showKeys(views) {
  const facts = {
    Search: keys("/"),
    "Go to the table": keys("t"),
    "Move in a table or map": keys("↑ ↓ j k PgUp PgDn Home End"),
    Open: keys("Enter"),
    Select: keys("Space x"),
    ...Object.fromEntries(views.map((view) => [view.title, keys(`g ${view.key}`)])),
    "This list": keys("?"),
  };
  showDialog(html`<${Message} title="Keys"><${Facts} of=${facts} /><//>`);
}

export function listenForKeys(views) {
  let chordAt = -Infinity;
  const focus = (selector) => document.querySelector(`main ${selector}`)?.focus();
  function onKeyDown(event) {
    const { key, target, timeStamp } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const view = timeStamp - chordAt < CHORD_TIME && views.find((own) => own.key === key);
    if (target.matches("input[type=search]") && ["ArrowDown", "Enter"].includes(key)) focus(".grid");
    else if (target.matches("input:not([type=checkbox]), textarea, select")) return;
    else if (view) go(link(view.name));
    else if (key === "/") focus("input[type=search]");
    else if (key === "t") focus(".grid");
    else if (key === "?") showKeys(views);
    else if (key !== "g") return;
    chordAt = key === "g" ? timeStamp : -Infinity;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("keydown", onKeyDown, true);
  return () => removeEventListener("keydown", onKeyDown, true);
}
