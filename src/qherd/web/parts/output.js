// The end of a job's output, followed while the job runs and the tab is in view.

import { call, segment } from "../lib/api.js";
import { size } from "../lib/format.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Card, Empty, Fault } from "./bits.js";
import { Switch } from "./filters.js";

const KEPT = 256 << 10;
const PAUSE = 2000;
const STREAMS = [["", "Output"], ["stderr", "Errors"]];

/** As a terminal would leave it: with no colour codes, and the last state of a progress bar. */
function plain(text) {
  const lines = text.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

class Tail {
  text = "";
  end = null;

  async read(ref, stream) {
    const params = { stream, offset: this.end ?? -KEPT };
    const response = await call("GET", `jobs/${segment(ref)}/output`, { params });
    const bytes = await response.arrayBuffer();
    const start = Number(response.headers.get("X-Offset"));
    const length = response.headers.has("X-Size") ? Number(response.headers.get("X-Size")) : null;
    // The file was cut short, or it grows faster than it can be followed.
    if (this.end !== null && (length < this.end || start + bytes.byteLength < length)) {
      this.end = null;
      return this.read(ref, stream);
    }
    if (this.end !== start) [this.text, this.decoder] = ["", new TextDecoder()];
    this.text = (this.text + this.decoder.decode(bytes, { stream: true })).slice(-KEPT);
    this.end = length === null ? null : start + bytes.byteLength;
    return { text: plain(this.text), length };
  }
}

export function Output({ subject, stream = "stdout", isLive }) {
  const [{ text, length, error }, setState] = useState({});
  const [tail] = useState(() => new Tail());
  const [box, isAtEnd, reading] = [useRef(), useRef(true), useRef(Promise.resolve())];
  useEffect(() => {
    let [timer, isOver] = [null, false];
    async function follow() {
      let isDone = false;
      if (!document.hidden) {
        reading.current = reading.current.then(() => tail.read(subject, stream)).catch((error) => ({ error }));
        const found = await reading.current;
        if (isOver) return;
        setState((old) => ({ ...old, error: null, ...found }));
        isDone = found.error ? found.error.isRefusal : !isLive;
      }
      if (!isDone) timer = setTimeout(follow, PAUSE);
    }
    follow();
    return () => {
      isOver = true;
      clearTimeout(timer);
    };
  }, [isLive]);
  useLayoutEffect(() => {
    if (box.current && isAtEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }, [text]);

  const onScroll = ({ target }) => (isAtEnd.current = target.scrollHeight - target.scrollTop < target.clientHeight + 8);
  const cut = length > KEPT && html`The end of ${size(length)}; <code>qherd logs ${subject}</code> prints it all`;
  const nothing = stream === "stderr" && length === null ? "No separate file of errors" : "Nothing has been written";
  return html`<${Card}
    title="Output"
    note=${cut || (isLive && "Following")}
    controls=${html`<${Switch} name="stream" label="Stream" options=${STREAMS} />`}
  >
    <${Fault} error=${error} />
    ${text && html`<pre ref=${box} class="output" tabindex="0" aria-label="Output" onScroll=${onScroll}>${text}</pre>`}
    ${text === "" && html`<${Empty} title="${nothing}${isLive ? " yet" : ""}." />`}
    ${text === undefined && !error && html`<p class="loading">Loading…</p>`}
  <//>`;
}
