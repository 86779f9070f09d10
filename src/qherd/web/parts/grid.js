// A table of any length. Only the rows in view exist, and only those near it are fetched.

import { useData } from "../lib/data.js";
import { go, queryString, route, setParams } from "../lib/route.js";
import { clamp, classes, Component, html, useLayoutEffect, useRef, useSize, useState } from "../lib/ui.js";
import { Progress } from "./bits.js";

const ROW = 34;
const STRIDE = 30;
const LAYER_ROWS = 500;
const CHECK_WIDTH = 36;
// Browsers cut an element off at some millions of pixels, so a longer list scrolls at a scale.
const TALLEST = 6_000_000;

/** The rows for a `Grid`, from a route that takes `limit` and `offset`. */
export function useRows(path, params, topics) {
  const query = queryString(params);
  const [place, setPlace] = useState({ query, offset: 0 });
  const offset = place.query === query ? place.offset : 0;
  const limit = (Math.ceil(innerHeight / ROW / STRIDE) + 3) * STRIDE;
  const answer = useData(path, { ...params, limit, offset }, topics);
  const { limit: _, offset: start, ...answered } = answer.params ?? {};
  return {
    ...answer,
    query,
    isBehind: queryString(answered) !== query,
    at: (index) => answer.data?.[index - start],
    showFrom(first) {
      const wanted = Math.max(Math.floor(first / STRIDE) - 1, 0) * STRIDE;
      if (wanted !== offset || place.query !== query) setPlace({ query, offset: wanted });
    },
  };
}

/**
 * A column has a `title`, a `cell` and a least `width`, and may `grow`, stand `right` or `sort` by
 * a field. Those with the highest `spare` go first when room is short.
 */
export function Grid({ label, rows, columns, linkOf, selection, empty }) {
  const scroller = useRef();
  const { width, height } = useSize(scroller);
  const [scrolled, setScrolled] = useState(0);
  const [active, setActive] = useState(0);
  const total = rows.data ? rows.total : 0;
  const view = Math.max(height - ROW, ROW);
  const extent = Math.min(total * ROW, TALLEST);
  const scale = total * ROW > extent ? (total * ROW - view) / (extent - view) : 1;
  const top = clamp(scrolled * scale, 0, Math.max(total * ROW - view, 0));
  const first = Math.floor(top / ROW);
  const shown = fitting(columns, width - (selection ? CHECK_WIDTH : 0));
  const tracks = shown.map((c) => (c.grow ? `minmax(0, ${c.grow}fr)` : `${c.width}px`));

  const scrollTo = (position) => {
    scroller.current.scrollTop = position;
    setScrolled(scroller.current.scrollTop);
  };
  useLayoutEffect(() => {
    scrollTo(0);
    setActive(0);
  }, [rows.query]);
  useLayoutEffect(() => rows.showFrom(first), [first]);

  function moveTo(wanted) {
    const index = clamp(wanted, 0, total - 1);
    setActive(index);
    if (index * ROW < top) scrollTo(Math.floor((index * ROW) / scale));
    else if ((index + 1) * ROW > top + view) scrollTo(Math.ceil(((index + 1) * ROW - view) / scale));
  }

  function pick(index, isRange) {
    // A range that reaches past the rows at hand would have holes, so only its end is taken.
    const [from, to] = isRange && rows.at(active) ? [Math.min(active, index), Math.max(active, index)] : [index, index];
    const chosen = Array.from({ length: to - from + 1 }, (_, step) => rows.at(from + step));
    selection.set(chosen.filter(selection.allows), !selection.has(rows.at(index)));
    setActive(index);
  }

  function onKeyDown(event) {
    if (event.target !== scroller.current || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.floor(view / ROW);
    const isInView = active >= first && active <= first + page + 1;
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const ends = { Home: 0, End: total };
    const row = isInView && rows.at(active);
    if (event.key in ends) moveTo(ends[event.key]);
    else if (event.key in steps) moveTo(isInView ? active + steps[event.key] : first);
    else if (event.key === "Enter" && row) go(linkOf(row));
    else if ([" ", "x"].includes(event.key) && row && selection) pick(active);
    else return;
    event.preventDefault();
  }

  function onClick({ target, shiftKey }) {
    const index = Number(target.closest("[role=row]")?.ariaRowIndex) - 2;
    if (!rows.at(index)) return;
    if (target.matches("input")) pick(index, shiftKey);
    else if (!target.closest("a, label") && getSelection().isCollapsed) go(linkOf(rows.at(index)));
  }

  // Rows keep their places in a layer that moves, so that scrolling paints only the new ones.
  const origin = first - (first % LAYER_ROWS);
  const layout = shown.map((column) => column.title).join();
  function line(index) {
    const row = rows.at(index);
    const isSelectable = Boolean(row && selection?.allows(row));
    const marks = { isActive: index === active, hasCheck: Boolean(selection), isSelectable, isSelected: isSelectable && selection.has(row) };
    return html`<${Row} key=${index} index=${index} top=${(index - origin) * ROW} row=${row} layout=${layout} columns=${shown} ...${marks} />`;
  }

  const indices = Array.from({ length: clamp(Math.ceil(view / ROW) + 1, 0, total - first) }, (_, i) => first + i);
  const template = [selection && `${CHECK_WIDTH}px`, ...tracks].filter(Boolean).join(" ");
  return html`<div class="grid-frame">
    <div
      ref=${scroller}
      class="grid"
      role="grid"
      tabindex="0"
      aria-label=${label}
      aria-rowcount=${total + 1}
      aria-multiselectable=${Boolean(selection)}
      aria-busy=${rows.isBehind && !rows.error}
      aria-activedescendant=${indices.includes(active) ? `row-${active}` : undefined}
      style=${{ "--columns": template, "--row": `${ROW}px` }}
      onScroll=${() => setScrolled(scroller.current.scrollTop)}
      onKeyDown=${onKeyDown}
    >
      <div style=${{ height: `${extent + ROW}px` }}>
        <div class="window" style=${{ height: `${Math.min(height, extent + ROW)}px` }}>
          <div role="row" class="row titles" aria-rowindex="1">
            ${selection && html`<label role="columnheader" class="check">
              <input type="checkbox" aria-label="Select all" checked=${selection.size > 0} onClick=${selection.toggleAll} />
            </label>`}
            ${shown.map((column) => html`<${Title} key=${column.title} column=${column} />`)}
          </div>
          <div role="rowgroup" style=${{ height: `${(LAYER_ROWS + indices.length) * ROW}px`, transform: `translateY(${Math.round(origin * ROW - top)}px)` }} onClick=${onClick}>
            ${indices.map(line)}
          </div>
        </div>
      </div>
    </div>
    <div class="overlay"><${Progress} of=${rows} />${rows.data && !total && !rows.isBehind && empty}</div>
  </div>`;
}

/** `layout` stands for the `columns`, which are a new list each time. */
class Row extends Component {
  shouldComponentUpdate(next) {
    return Object.keys(next).some((name) => name !== "columns" && next[name] !== this.props[name]);
  }

  render({ index, top, row, columns, isActive, hasCheck, isSelectable, isSelected }) {
    return html`<div
      id="row-${index}"
      role="row"
      class=${classes("row", isActive && "is-active", !row && "is-missing")}
      style=${{ top: `${top}px` }}
      aria-rowindex=${index + 2}
      aria-selected=${hasCheck ? isSelected : undefined}
    >
      ${row && hasCheck && html`<label role="gridcell" class="check">
        <input type="checkbox" tabindex="-1" aria-label="Select" hidden=${!isSelectable} checked=${isSelected} />
      </label>`}
      ${row && columns.map((column) => cell(column, row))}
    </div>`;
  }
}

function cell(column, row) {
  const content = column.cell(row);
  const title = column.grow && typeof content === "string" ? content : undefined;
  return html`<div key=${column.title} role="gridcell" class=${classes(column.right && "right", column.muted && "muted")} title=${title}>${content}</div>`;
}

function Title({ column: { title, sort, right } }) {
  const current = route.get().params.sort;
  const reversed = sort?.startsWith("-") ? sort.slice(1) : `-${sort}`;
  const isSorted = sort && [sort, reversed].includes(current);
  const next = current === sort ? reversed : isSorted ? null : sort;
  const direction = isSorted ? (current.startsWith("-") ? "descending" : "ascending") : undefined;
  return html`<div role="columnheader" class=${right && "right"} aria-sort=${direction}>
    ${sort ? html`<button onClick=${() => setParams({ sort: next })}>${title}</button>` : title}
  </div>`;
}

function fitting(columns, width) {
  const kept = columns.filter(Boolean);
  const spares = kept.filter((column) => column.spare).sort((a, b) => a.spare - b.spare);
  while (spares.length && kept.reduce((total, column) => total + column.width, 0) > width) {
    kept.splice(kept.indexOf(spares.pop()), 1);
  }
  return kept;
}

/** A cell's link. The grid as a whole is the stop for the Tab key. */
export const CellLink = ({ href, kind, children }) =>
  html`<a href=${href} class=${kind} tabindex="-1">${children}</a>`;

/** Chosen rows, which stay chosen while the list scrolls and changes, until `resetBy` does. */
export function useSelection(keyOf, resetBy, loadAll) {
  const [chosen, setChosen] = useState(new Map());
  const current = useRef();
  current.current = resetBy;
  const clear = () => setChosen(new Map());
  useLayoutEffect(clear, [resetBy]);
  const set = (rows, isOn) =>
    setChosen((old) => {
      const next = new Map(old);
      for (const row of rows) isOn ? next.set(keyOf(row), row) : next.delete(keyOf(row));
      return next;
    });
  return {
    size: chosen.size,
    allows: () => true,
    rows: () => [...chosen.values()],
    has: (row) => chosen.has(keyOf(row)),
    set,
    clear,
    async toggleAll(event) {
      if (chosen.size) return clear();
      event.target.checked = false;
      const rows = await loadAll();
      if (rows && current.current === resetBy) set(rows, true);
    },
  };
}
