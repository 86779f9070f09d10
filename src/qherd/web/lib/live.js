// The stream of changes. A browser has six connections for a host, so one visible tab holds the
// stream and tells the others. A hidden tab follows nothing, and so reads nothing.

import { call } from "./api.js";
import { SCOPE, token } from "./session.js";
import { store } from "./ui.js";

const TOPICS = ["jobs", "nodes", "work", "sources", "events"];
const LONGEST_SILENCE = 30_000;
const RETRY_PAUSES = [500, 1000, 2000, 4000];

/** The server's last word, and since when it has been silent, if it is. */
export const status = store(null);
export const lostAt = store(null);
/** Is set to each list of topics that have changed. */
export const changes = store([]);
export const tick = store(0);

const tabs = new BroadcastChannel(SCOPE);
let skew = 0;
let following = null;
let isLeader = false;

/** In milliseconds by the server's clock, which need not agree with this machine's. */
export const now = () => Date.now() + skew;
export const refresh = () => changes.set([...TOPICS]);

function receive(news) {
  if (news.lostAt) return lostAt.set(lostAt.get() ?? news.lostAt);
  skew = news.skew;
  lostAt.set(null);
  status.set(news.status);
  changes.set(news.topics);
}

function publish(news) {
  tabs.postMessage(news);
  receive(news);
}

async function readStream(stop, onMessage) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), LONGEST_SILENCE);
  try {
    const response = await call("GET", "page/changes", { signal: AbortSignal.any([stop, silence.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), LONGEST_SILENCE);
      const messages = (rest + chunk.value).split("\n\n");
      rest = messages.pop();
      for (const message of messages) onMessage(JSON.parse(message.slice("data: ".length)));
    }
  } finally {
    clearTimeout(timer);
  }
}

async function lead(stop) {
  isLeader = true;
  stop.addEventListener("abort", () => (isLeader = false));
  for (let failures = 0; !stop.aborted; failures++) {
    await readStream(stop, (message) => {
      failures = 0;
      publish({ status: message, topics: message.topics, skew: Date.parse(message.now) - Date.now() });
    }).catch(() => {});
    if (stop.aborted) return;
    publish({ lostAt: now() });
    await new Promise((done) => {
      setTimeout(done, RETRY_PAUSES[failures] ?? RETRY_PAUSES.at(-1));
      stop.addEventListener("abort", done, { once: true });
    });
  }
}

function rejoin() {
  following?.abort();
  following = token.get() && !document.hidden ? new AbortController() : null;
  if (!following) return;
  const { signal } = following;
  tabs.postMessage("hello");
  // Only a secure page has locks: one on loopback, or behind TLS.
  if (navigator.locks) navigator.locks.request(SCOPE, { signal }, () => lead(signal)).catch(() => {});
  else lead(signal);
}

tabs.onmessage = ({ data }) => {
  if (data !== "hello") return following && !isLeader && receive(data);
  if (!isLeader) return;
  if (lostAt.get()) tabs.postMessage({ lostAt: lostAt.get() });
  else if (status.get()) tabs.postMessage({ status: status.get(), topics: TOPICS, skew });
};
token.follow(() => {
  status.set(null);
  lostAt.set(null);
  rejoin();
});
document.addEventListener("visibilitychange", rejoin);
setInterval(() => document.hidden || tick.set(tick.get() + 1), 1000);
rejoin();
