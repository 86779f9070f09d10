// The one dialog, which outlives the view that opened it, and asking before acting.

import { refresh } from "../lib/live.js";
import { html, store, useLayoutEffect, useRef, useState, useStore } from "../lib/ui.js";
import { Fault } from "./bits.js";

const content = store(null);

export const showDialog = content.set;
export const closeDialog = () => content.set(null);

export function DialogHost() {
  const [shown, element] = [useStore(content), useRef()];
  useLayoutEffect(() => (shown ? element.current.showModal() : element.current.close()), [shown]);
  const onClose = () => element.current.open || closeDialog();
  return html`<dialog ref=${element} aria-labelledby="dialog-title" onClose=${onClose}>${shown}</dialog>`;
}

export function Message({ title, children }) {
  const button = useRef();
  useLayoutEffect(() => button.current.focus(), []);
  return html`<h2 id="dialog-title">${title}</h2>
    ${children}
    <footer><button ref=${button} onClick=${closeDialog}>Close</button></footer>`;
}

export const showError = (title, error) => showDialog(html`<${Message} title=${title}><${Fault} error=${error} /><//>`);

/** `act` gets the values of the fields in `body`, and may give a `Message` to show afterwards. */
export const confirm = (question) => showDialog(html`<${Question} key=${Math.random()} ...${question} />`);

function Question({ title, body, verb, isGrave, act }) {
  const [{ isBusy, error }, setState] = useState({});
  const own = useRef(content.get());
  async function onSubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    setState({ isBusy: true });
    try {
      const result = await act(Object.fromEntries(new FormData(event.target)));
      if (result || content.get() === own.current) showDialog(result ?? null);
    } catch (error) {
      if (!error.status) error.message += ", so it may or may not have been done";
      if (content.get() === own.current) setState({ error });
      else showError(title, error);
    }
    refresh();
  }
  return html`<form onSubmit=${onSubmit}>
    <h2 id="dialog-title">${title}</h2>
    ${body}
    <${Fault} error=${error} />
    <footer>
      <button type="button" onClick=${closeDialog}>${isBusy ? "Hide" : "Go back"}</button>
      <button class=${isGrave ? "grave" : "primary"} aria-disabled=${isBusy}>${isBusy ? "Working…" : verb}</button>
    </footer>
  </form>`;
}
