// An answer of the server's that keeps itself current.

import { call, json } from "./api.js";
import { changes } from "./live.js";
import { queryString } from "./route.js";
import { useLayoutEffect, useMemo, useState } from "./ui.js";

const SHORTEST_PAUSE = 500;
const RETRY_PAUSE = 3000;
// A slow answer is asked for less often, so that a page keeps a server busy a fifth of the time.
const REST_FACTOR = 4;

/** Has one request out at a time, so that typing and scrolling never pile work on the server. */
class Loader {
  wanted = null;
  answer = {};
  isBusy = false;
  isOutdated = false;
  restsUntil = 0;

  constructor(show) {
    this.show = show;
  }

  want(wanted) {
    this.wanted = wanted;
    this.next();
  }

  outdate() {
    this.isOutdated = true;
    this.next();
  }

  next() {
    clearTimeout(this.timer);
    if (this.isBusy || !this.wanted) return;
    if (this.wanted.key !== this.answer.key) return this.load(this.wanted);
    if (!this.isOutdated || document.hidden) return;
    const rest = this.restsUntil - performance.now();
    if (rest > 0) this.timer = setTimeout(() => this.next(), rest);
    else this.load(this.wanted);
  }

  async load({ key, path, params, pause }) {
    const began = performance.now();
    [this.isBusy, this.isOutdated] = [true, false];
    try {
      const response = await call("GET", path, { params });
      const total = Number(response.headers.get("X-Total-Count"));
      this.answer = { key, params, total, data: await json(response) };
    } catch (error) {
      const isStillOfUse = !error.isRefusal && key === this.answer.key;
      this.answer = { ...(isStillOfUse && this.answer), key, error };
      this.isOutdated ||= !error.isRefusal;
      pause = RETRY_PAUSE;
    }
    const ended = performance.now();
    this.restsUntil = ended + Math.max(pause, Math.min(REST_FACTOR * (ended - began), 20_000));
    this.isBusy = false;
    this.show(this.answer);
    this.next();
  }
}

/**
 * Gives `data`, `total` and `error`, and reads again when one of the `topics` changes. Until a new
 * question is answered, they are those of the last, whose `params` it gives too.
 */
export function useData(path, params, topics, pause = SHORTEST_PAUSE) {
  const [answer, show] = useState({});
  const [loader] = useState(() => new Loader(show));
  const key = path + queryString(params);
  // Asked before the browser lays the view out, so that the server works meanwhile.
  useMemo(() => loader.want({ key, path, params, pause }), [key]);
  useLayoutEffect(
    () => changes.follow((changed) => topics.some((t) => changed.includes(t)) && loader.outdate()),
    [topics.join()],
  );
  useLayoutEffect(() => () => loader.want(null), []);
  return { ...answer, reload: () => loader.outdate() };
}
