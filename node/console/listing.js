// Long lists, a page at a time.
import {eachPage} from "./api.js";
import {bar, button, el, fill, note, table} from "./dom.js";
import {count} from "./format.js";

/**
 * @template Row
 * @typedef {import("./dom.js").Column<Row>} Column
 */

const PAGE_ROWS = 100, FIRST_LOAD_ROWS = 1000;

/**
 * Loads the start of a route's list, and more of it on request, since a page does so every second.
 * `element` says when that is only a part.
 * @param {string} route @param {import("./api.js").Query} query @param {() => void} refresh
 * @returns {{element: HTMLElement, load: (whole?: boolean) => Promise<any[]>}}
 */
export function listLoader(route, query, refresh) {
  const element = el("div");
  let wanted = FIRST_LOAD_ROWS;
  const more = () => button("Load more", () => {
    wanted *= 4;
    refresh();
  });
  async function load(whole = false) {
    /** @type {any[]} */
    let rows = [];
    let complete = false;
    await eachPage(route, {...query, at_least: whole ? undefined : wanted}, (items, last) => {
      rows = rows.concat(items);
      complete = last;
      return whole || rows.length < wanted;
    });
    fill(element, !complete && bar(
      note(`Only the first ${count(rows.length)} are loaded, so totals and order leave out the rest.`),
      more()));
    return rows;
  }
  return {element, load};
}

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
 * A page that is a route's list, with a filter that searches all of it.
 * @template {object} Row
 * @param {import("./dom.js").Page} page
 * @param {{title: string, route: string, about: string, add?: HTMLElement, columns: Column<Row>[],
 *   order?: (a: Row, b: Row) => number}} listing
 */
export function listPage(page, {title, route, about, add, columns, order}) {
  const filter = el("input", {"type": "search", "placeholder": "Filter", "aria-label": "Filter"});
  const rows = pagedTable(), loader = listLoader(route, {}, page.refresh);
  /** @type {Row[] | undefined} */
  let all;
  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    if (all) rows.show(columns, all.filter((row) => wordsOf(row).toLowerCase().includes(wanted)), "None.");
  }
  filter.addEventListener("input", () => {
    rows.rewind();
    draw();
    page.refresh();
  });
  page.show(bar(el("h1", {}, title), filter, add),
    el("section", {class: "card"}, note(about), loader.element, rows.element));
  page.poll(async () => {
    try {
      all = await loader.load(filter.value.trim() !== "");
    } catch (error) {
      all = undefined;
      fill(rows.element, note("The list is not available."));
      throw error;
    }
    if (order) all.sort(order);
    draw();
  });
}
