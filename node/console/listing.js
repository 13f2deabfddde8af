// Long lists, a page at a time.
import {list} from "./api.js";
import {bar, button, el, fill, note, table} from "./dom.js";
import {count} from "./format.js";

/**
 * @template Row
 * @typedef {import("./dom.js").Column<Row>} Column
 */

const PAGE_ROWS = 100;

/**
 * A table that keeps its page while its rows change.
 * @param {number} [size]
 * @returns {{element: HTMLElement, rewind: () => void,
 *   show: (columns: Column<any>[], rows: any[], empty: string) => void}}
 */
export function pagedTable(size = PAGE_ROWS) {
  const element = el("div", {class: "paged"}, note("Loading…"));
  let first = 0, draw = () => {};
  /** @type {(label: string, step: number) => HTMLElement} */
  const turn = (label, step) => button(label, () => {
    first += step;
    draw();
  });
  return {
    element,
    rewind() {
      first = 0;
    },
    show(columns, rows, empty) {
      draw = () => {
        while (first > 0 && first >= rows.length) first -= size;
        const end = Math.min(first + size, rows.length);
        fill(element, rows.length ? table(columns, rows.slice(first, end)) : note(empty),
          rows.length > size && bar(
            el("span", {class: "faint"}, `${count(first + 1)} to ${count(end)} of ${count(rows.length)}`),
            first > 0 && turn("Previous", -size), end < rows.length && turn("Next", size)));
      };
      draw();
    },
  };
}

/** @param {unknown} value @returns {string} The values in it at any depth, without their names. */
function wordsOf(value) {
  return value instanceof Object ? Object.values(value).map(wordsOf).join(" ") : String(value);
}

/**
 * A page that is a route's list, with a filter.
 * @template {object} Row
 * @param {import("./dom.js").Page} page
 * @param {{title: string, route: string, about: string, add?: HTMLElement, columns: Column<Row>[],
 *   order?: (a: Row, b: Row) => number}} listing
 */
export function listPage(page, {title, route, about, add, columns, order}) {
  const filter = el("input", {"type": "search", "placeholder": "Filter", "aria-label": "Filter"});
  const rows = pagedTable();
  /** @type {Row[] | undefined} */
  let all;
  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    if (all) rows.show(columns, all.filter((row) => wordsOf(row).toLowerCase().includes(wanted)), "None.");
  }
  filter.addEventListener("input", () => {
    rows.rewind();
    draw();
  });
  page.show(bar(el("h1", {}, title), filter, add), el("section", {class: "card"}, note(about), rows.element));
  page.poll(async () => {
    try {
      all = await list(route);
    } catch (error) {
      all = undefined;
      fill(rows.element, note("The list is not available."));
      throw error;
    }
    if (order) all.sort(order);
    draw();
  });
}
