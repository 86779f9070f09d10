// One cell for each node. Load is a shade, and trouble is a mark.

import { plural, sum } from "../lib/format.js";
import { go, link } from "../lib/route.js";
import { localLast } from "../lib/states.js";
import { colour, FONT, theme } from "../lib/theme.js";
import { clamp, html, useLayoutEffect, useRef, useSize, useState, useStore } from "../lib/ui.js";
import { Badge } from "./icons.js";

const [SMALLEST, LARGEST] = [7, 22];
const BEST_HEIGHT = 200;
const MOST_STACKED = 5;
const [TILE_WIDTH, TILE_GAP] = [220, 20];
const LABELS_WIDTH = 84;
const SHADES = ["idle", "≤ 25%", "≤ 50%", "≤ 75%", "< 100%", "full"];
const MARKS = ["down", "drained", "swapping", "aliens", "defined"];

function shadeOf(percent) {
  if (percent === null) return "unknown";
  return percent === 100 ? 5 : Math.ceil(percent / 25);
}

/** Gives a function that draws a cell, for a shade or a mark. */
function painter(canvas, width, height, side) {
  [canvas.width, canvas.height] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  // The hint keeps a canvas off the GPU, where a hundred of them are slow to make.
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [ink, faint, bad, warn] = ["surface", "muted", "bad", "warn-fill"].map(colour);
  const fills = { ...SHADES.map((_, index) => colour(`heat-${index}`)), down: bad, drained: warn, swapping: warn, aliens: warn };
  const [near, far, middle] = [side * 0.22, side * 0.78, side / 2];
  const strokes = {
    down: [ink, `M${near} ${near}L${far} ${far}M${far} ${near}L${near} ${far}`],
    drained: ["#000", `M${near} ${middle}H${far}`],
    swapping: ["#000", `M${near} ${far}L${far} ${near}`],
    aliens: ["#000", `M${middle} ${near}V${far}M${near} ${middle}H${far}`],
    defined: [faint, `M.5 .5H${side - 0.5}V${side - 0.5}H.5z`],
    unknown: [faint, `M${middle - 1} ${middle}h2`],
  };
  function paint(look, x, y) {
    pen.fillStyle = fills[look] ?? ink;
    pen.fillRect(x, y, side, side);
    if (!strokes[look]) return;
    pen.save();
    pen.translate(x, y);
    [pen.strokeStyle, pen.lineWidth] = [strokes[look][0], look === "defined" ? 1 : Math.max(side / 9, 1.2)];
    pen.stroke(new Path2D(strokes[look][1]));
    pen.restore();
  }
  return { pen, paint };
}

function layoutFor(nodes, width, pitch) {
  const left = width > 600 && nodes * pitch > width ? LABELS_WIDTH : 0;
  const room = Math.max(Math.floor((width - left) / pitch), 1);
  // Beside labels, rows of a round length make a node easier to find.
  const across = left ? room - (room % 5) : room;
  return { left, across, side: pitch - (pitch > 12 ? 2 : 1), down: Math.ceil(nodes / across) };
}

/** A node has the same size in every cluster. Many clusters stand side by side. */
export function HeatMaps({ maps, figure }) {
  const holder = useRef();
  const { width } = useSize(holder);
  const nodes = sum(maps.map((map) => map.names.length));
  const pitch = clamp(Math.floor(Math.sqrt((width * BEST_HEIGHT) / nodes)), SMALLEST, LARGEST);
  const tiles = maps.length > MOST_STACKED ? Math.max(Math.floor(width / TILE_WIDTH), 1) : 1;
  const widthOf = (map) => (map.names.length > 1000 ? width : Math.floor((width + TILE_GAP) / tiles) - TILE_GAP);
  const draw = (map) => html`<${HeatMap} key=${map.cluster} map=${map} figure=${figure} width=${widthOf(map)} pitch=${pitch} />`;
  return html`<div class="heat-maps">
      <div ref=${holder} style=${{ columnGap: `${TILE_GAP}px` }}>${width > 0 && localLast(maps, "cluster").map(draw)}</div>
    </div>
    <${Legend} />`;
}

function HeatMap({ map, figure, width, pitch }) {
  const canvas = useRef();
  const [pointed, setPointed] = useState(null);
  const total = map.names.length;
  const { left, across, side, down } = layoutFor(total, width, pitch);
  const placeOf = (index) => [left + (index % across) * pitch, Math.floor(index / across) * pitch];

  useLayoutEffect(() => {
    const { pen, paint } = painter(canvas.current, width, down * pitch, side);
    map.conditions.forEach((condition, index) =>
      paint(condition === "up" ? shadeOf(map[figure][index]) : condition, ...placeOf(index)),
    );
    Object.assign(pen, { fillStyle: colour("muted"), textBaseline: "top", font: `11px ${FONT}` });
    for (let row = 0; left && row * pitch + 11 <= down * pitch; row += Math.ceil(26 / pitch)) {
      pen.fillText(map.names[row * across].slice(0, 16), 0, row * pitch + Math.max(side - 11, 0) / 2, left - 8);
    }
  }, [map, figure, width, pitch, useStore(theme)]);

  function indexAt({ offsetX, offsetY }) {
    const column = Math.floor((offsetX - left) / pitch);
    const index = Math.floor(offsetY / pitch) * across + column;
    return column >= 0 && column < across && index >= 0 && index < total ? index : null;
  }
  const open = (index) => index !== null && go(link("nodes", `${map.cluster}:${map.names[index]}`));
  const shown = pointed !== null && pointed < total ? pointed : null;
  function onKeyDown(event) {
    const steps = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: across, j: across, ArrowUp: -across, k: -across, Home: -total, End: total };
    if (event.key === "Enter") open(shown);
    else if (event.key in steps) setPointed(clamp((shown ?? 0) + steps[event.key], 0, total - 1));
    else return;
    event.preventDefault();
  }
  const [x, y] = placeOf(shown ?? 0);
  const use = (label, percent) => percent !== null && html`<span>${label} ${percent}%</span>`;
  return html`<div class="heat-map" style=${{ width: `${width}px` }}>
    <div class="readout" aria-live="polite">
      <strong>${map.cluster}</strong>
      ${shown === null
        ? html`<span class="muted">${plural(total, "node")}</span>`
        : html`<code>${map.names[shown]}</code><${Badge} state=${map.conditions[shown]} />
            ${use("CPUs", map.cpus[shown])}${use("Memory", map.memory[shown])}${use("GPUs", map.gpus[shown])}`}
    </div>
    <div class="cells">
      <canvas
        ref=${canvas}
        tabindex="0"
        role="application"
        aria-label="Map of the nodes of ${map.cluster}. Arrow keys move, and Enter opens a node."
        onPointerMove=${(event) => setPointed(indexAt(event))}
        onPointerLeave=${() => setPointed(null)}
        onClick=${(event) => open(indexAt(event))}
        onFocus=${() => setPointed(shown ?? 0)}
        onBlur=${() => setPointed(null)}
        onKeyDown=${onKeyDown}
      />
      ${shown !== null && html`<span class="pointer" style=${{ left: `${x}px`, top: `${y}px`, width: `${side}px`, height: `${side}px` }} />`}
    </div>
  </div>`;
}

function Swatch({ look, children }) {
  const canvas = useRef();
  useLayoutEffect(() => painter(canvas.current, 12, 12, 12).paint(look, 0, 0), [useStore(theme)]);
  return html`<li><canvas ref=${canvas} aria-hidden="true" />${children}</li>`;
}

function Legend() {
  return html`<ul class="legend" aria-label="Legend">
    ${SHADES.map((label, shade) => html`<${Swatch} look=${shade}>${label}<//>`)}
    <${Swatch} look="unknown">none, or not known<//>
    ${MARKS.map((mark) => html`<${Swatch} look=${mark}>${mark}<//>`)}
  </ul>`;
}
