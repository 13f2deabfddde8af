// Who is connected, what they consume, and kicking them.
import {call, list, path} from "./api.js";
import {ask} from "./dialog.js";
import {badge, button, card, el, fill, link, note, textOf, toast} from "./dom.js";
import {count, counted, duration} from "./format.js";
import {listLoader, listPage, pagedTable} from "./listing.js";

/**
 * @typedef {import("./dom.js").Page} Page
 * @typedef {{client?: string, name: string, user?: string, address?: string, protocol?: string,
 *   node?: number, connected: boolean, held: number}} Caller
 * @typedef {Caller & {consumers: number}} Client
 * @typedef {Caller & {queue: string, selector?: string, prefetch: number, oldest_held_ms: number,
 *   state: string}} Consumer
 */

const QUEUE_PAGE_ROWS = 10;

/** @param {Caller} caller @param {() => void} changed */
function kick({client = "", name}, changed) {
  ask({
    title: `Kick ${name}?`,
    text: "Its session ends. What it holds, in any queue, goes back without counting as an attempt. " +
      "Its temporary queues are deleted.",
    verb: "Kick and return",
    danger: true,
    async count() {
      /** @type {(rows: Caller[]) => number} */
      const heldIn = (rows) => rows.reduce((sum, row) => sum + (row.client === client ? row.held : 0), 0);
      // The holder of a receipt may be listed only as a consumer.
      return Math.max(...(await Promise.all([list("clients"), list("consumers")])).map(heldIn));
    },
    allowsNone: true,
    async submit() {
      const {returned} = await call("DELETE", path`clients/${client}`);
      toast(`Kicked ${name}. ${counted(returned, "message")} went back.`);
      changed();
    },
  });
}

/** @type {import("./dom.js").Column<Caller>[]} */
const CALLER_COLUMNS = [
  {title: "Client", cell: ({name, client}) => [name, el("div", {class: "faint mono"}, client)]},
  {title: "User", cell: ({user}) => user || "–"},
  {title: "From", kind: "tight", cell: ({address, protocol, node}) => [
    el("span", {class: "mono"}, address || "–"),
    el("div", {class: "faint"}, [protocol, node && `node ${node}`].filter(Boolean).join(" · "))]},
];

/** @param {() => void} changed @returns {import("./dom.js").Column<Caller>} */
function kickColumn(changed) {
  return {title: "", kind: "number", cell: (caller) => caller.client &&
    button("Kick", () => kick(caller, changed), {kind: "danger", key: caller.client})};
}

/** @param {() => void} changed @returns {import("./dom.js").Column<Consumer>[]} */
function consumerColumns(changed) {
  return [
    ...CALLER_COLUMNS,
    {title: "Selector", cell: ({selector}) => selector ? el("code", {}, selector) : "–"},
    {title: "State", cell: ({state}) => badge(state, state === "active" ? "good" : "warn")},
    {title: "Prefetch", kind: "number", cell: ({prefetch}) => count(prefetch)},
    {title: "Held", kind: "number", cell: ({held}) => count(held)},
    {title: "Longest held", kind: "number", cell: (row) => row.held ? duration(row.oldest_held_ms) : "–"},
    kickColumn(changed),
  ];
}

/** @type {(a: Consumer, b: Consumer) => number} */
const longestHeldFirst = (a, b) => b.oldest_held_ms - a.oldest_held_ms;

/** @param {Page} page */
export function clientsPage(page) {
  listPage(page, {
    title: "Clients",
    route: "clients",
    about: "The clients of all nodes. One that is away has lost its connection, and keeps what it holds " +
      "until its session times out.",
    /** @type {import("./dom.js").Column<Client>[]} */
    columns: [
      ...CALLER_COLUMNS,
      {title: "State", cell: ({connected}) => connected ? badge("connected", "good") : badge("away", "warn")},
      {title: "Consumers", kind: "number", cell: ({consumers}) => count(consumers)},
      {title: "Held", kind: "number", cell: ({held}) => count(held)},
      kickColumn(page.refresh),
    ],
  });
}

/** @param {Page} page */
export function consumersPage(page) {
  listPage(page, {
    title: "Consumers",
    route: "consumers",
    about: "Those that have held a message longest come first.",
    /** @type {import("./dom.js").Column<Consumer>[]} */
    columns: [{title: "Queue", cell: ({queue}) => link("queue", queue)}, ...consumerColumns(page.refresh)],
    order: longestHeldFirst,
  });
}

/**
 * @param {string} queue @param {() => void} changed
 * @returns {{element: HTMLElement, load: (expected: boolean) => Promise<void>}}
 */
export function queueConsumers(queue, changed) {
  const rows = pagedTable(QUEUE_PAGE_ROWS), loader = listLoader("consumers", {queue}, changed);
  const element = card("Consumers", [], loader.element, rows.element);
  element.hidden = true;
  /** @param {boolean} expected */
  async function load(expected) {
    element.hidden = !expected;
    if (!expected) return;
    await loader.load().then(
      (all) => rows.show(consumerColumns(changed), all.sort(longestHeldFirst), "None."),
      (error) => fill(rows.element, note(textOf(error))));
  }
  return {element, load};
}
