// Preact with htm. Whatever is put into a template becomes text, never markup.

import { Component, h, render } from "../vendor/preact.js";
import { useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";

export { Component, render, useEffect, useErrorBoundary, useLayoutEffect, useMemo, useRef, useState };
export const html = htm.bind(h);

/** A value that components and other modules can follow. */
export function store(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      for (const listener of [...listeners]) listener(next);
    },
    follow(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

export function useStore(source) {
  const [, show] = useState(source.get());
  useLayoutEffect(() => {
    show(source.get());
    return source.follow(show);
  }, [source]);
  return source.get();
}

/** The inner size of an element, which is zero until it is laid out. */
export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    const measure = () => {
      const [width, height] = [element.clientWidth, element.clientHeight];
      setSize((old) => (old.width === width && old.height === height ? old : { width, height }));
    };
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return size;
}

export const classes = (...names) => names.filter(Boolean).join(" ");
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
