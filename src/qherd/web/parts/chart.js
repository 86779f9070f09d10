// Figures over time. Each line has its own dashes, and a gap is a time of which nothing is known.

import { count, moment } from "../lib/format.js";
import { colour, FONT, theme } from "../lib/theme.js";
import { html, useLayoutEffect, useRef, useSize, useState, useStore } from "../lib/ui.js";
import { Fault } from "./bits.js";

const DASHES = [[], [6, 4], [2, 3], [9, 3, 2, 3]];
const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();

/** `lines` gives the label of each of the chart's series that is to be drawn. */
export function Chart({ chart, lines, format = count, steps = WHOLE_STEPS, height = 190 }) {
  const [holder, plot] = [useRef(), useRef()];
  const { width } = useSize(holder);
  const [{ default: uPlot, error }, setLibrary] = useState({});
  // It is half of all the page's script, so views with no chart do without it.
  useLayoutEffect(() => {
    import(new URL("web/vendor/uplot.js", location.href)).then(setLibrary, () =>
      setLibrary({ error: new Error("charts could not be loaded; reload the page") }),
    );
  }, []);
  const names = Object.keys(lines);
  const data = [chart.times, ...names.map((name) => chart.series[name])];
  useLayoutEffect(() => {
    if (!width || !uPlot) return;
    plot.current = new uPlot({ width, height, ...options(uPlot, Object.values(lines), format, steps) }, data, holder.current);
    return () => plot.current.destroy();
  }, [uPlot, width, useStore(theme), names.join()]);
  useLayoutEffect(() => plot.current?.setData(data), [chart]);

  const peak = (values) => (values.some((v) => v !== null) ? format(Math.max(...values)) : "not known");
  const told = (name) => `${lines[name]}: last ${format(chart.series[name].at(-1)) ?? "not known"}, peak ${peak(chart.series[name])}`;
  return html`<div class="chart">
    <${Fault} error=${error} />
    <div ref=${holder} role="img" aria-label=${names.map(told).join("; ")} style=${{ minHeight: `${height}px` }} />
  </div>`;
}

function options(uPlot, labels, format, steps) {
  const [text, rule] = [colour("muted"), colour("line")];
  const axis = { stroke: text, font: `11px ${FONT}`, ticks: { show: false } };
  // With no pointer on the chart, the legend gives the latest values.
  const shown = (show) => (plot, value, series, index) =>
    show(index === null ? plot.data[series].at(-1) : value) ?? "?";
  const line = (label, index) => {
    const stroke = colour(`series-${index + 1}`);
    return {
      label,
      stroke,
      width: 1.75,
      dash: DASHES[index].map((length) => length * devicePixelRatio),
      fill: index ? undefined : stroke.replace(")", ", 0.1)").replace("rgb(", "rgba("),
      paths: uPlot.paths.stepped({ align: 1 }),
      points: { show: false },
      value: shown(format),
    };
  };
  return {
    padding: [10, 24, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
    legend: { markers: { dash: (_, series) => ["solid", "dashed", "dotted", "double"][series - 1] } },
    scales: { y: { range: (_, __, most) => [0, Math.max(most * 1.08, 1)] } },
    axes: [
      { ...axis, grid: { show: false }, space: 90, size: 28, values: timeLabels },
      { ...axis, grid: { stroke: rule, width: 1 }, size: 58, space: 24, incrs: steps, values: (_, ticks) => ticks.map(format) },
    ],
    series: [{ label: "At", value: shown((seconds) => moment(seconds && seconds * 1000)) }, ...labels.map(line)],
  };
}

function timeLabels(_, ticks, __, ___, step) {
  const isDays = ticks.at(-1) - ticks[0] > 86_400;
  const [from, to] = step >= 86_400 ? [5, 10] : [isDays ? 5 : 11, step >= 60 ? 16 : 19];
  return ticks.map((seconds) => moment(seconds * 1000).slice(from, to));
}
