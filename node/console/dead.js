// A queue's dead letters, grouped by why they died.
import {eachPage, path} from "./api.js";
import {button, card, el, fill, link, note, textOf} from "./dom.js";
import {count, cut} from "./format.js";
import {pagedTable} from "./listing.js";
import {move, purge, redrive} from "./repair.js";

/**
 * @typedef {import("./api.js").Query} Query
 * @typedef {{origin: string, cause: string, reason?: string, kind?: string, example?: string,
 *   selector?: string, count: number}} Group
 */

// Reasons can all differ, so the groups that are kept have a limit.
const GROUPS_MAX = 5000, PAGE_ROWS = 20, TITLE_MAX = 80;

/** @param {Group | undefined} known @param {Group} more @returns {Group} */
function merged(known, more) {
  if (!known) return more;
  return {...known, count: known.count + more.count,
    reason: known.reason === more.reason ? known.reason : known.kind};
}

/**
 * @param {string} queue @param {() => void} changed @param {(filter: Query) => void} show
 * @returns {import("./dom.js").Column<Group>[]}
 */
function groupColumns(queue, changed, show) {
  return [
    {title: "Reason", cell: ({reason, example}) =>
      [reason || "–", example !== reason && example && el("div", {class: "faint"}, `such as: ${example}`)]},
    {title: "Cause", kind: "tight", cell: (group) => group.cause},
    {title: "From", cell: (group) => link("queue", group.origin)},
    {title: "Messages", kind: "number", cell: (group) => count(group.count)},
    {title: "", kind: "number", cell: ({selector, reason, cause}) => {
      // A leader of 1.0.0 gives none, and without one a button would hit the whole queue.
      if (!selector) return undefined;
      const what = `the group “${cut(reason || cause, TITLE_MAX)}”`;
      const target = {queue, filter: {selector}, what, changed};
      return [button("Show", () => show({selector}), {key: `show ${selector}`}), " ",
        button("Send back", () => redrive(target), {key: `redrive ${selector}`}), " ",
        button("Move", () => move(target), {key: `move ${selector}`}), " ",
        button("Purge", () => purge(target), {kind: "danger", key: `purge ${selector}`})];
    }},
  ];
}

/**
 * @param {string} queue @param {() => void} changed @param {(filter: Query) => void} show
 * @returns {{element: HTMLElement, load: () => Promise<void>}}
 */
export function deadLetters(queue, changed, show) {
  const rows = pagedTable(PAGE_ROWS), progress = el("div"), columns = groupColumns(queue, changed, show);
  const all = button("Send all back", () => redrive({queue, filter: {}, what: "all dead letters", changed}));
  const element = card("Dead letters by reason", [all], rows.element, progress);
  element.hidden = true;

  let latest = 0;
  async function load() {
    const mine = ++latest;
    /** @type {Map<string, Group>} */
    const groups = new Map();
    const wanted = () => mine === latest && element.isConnected;
    await eachPage(path`queues/${queue}/reasons`, {}, (/** @type {Group[]} */ items, last) => {
      if (!wanted()) return false;
      for (const item of items) {
        const key = JSON.stringify([item.origin, item.cause, item.kind || item.reason]);
        groups.set(key, merged(groups.get(key), item));
      }
      const more = !last && groups.size < GROUPS_MAX;
      element.hidden = last && groups.size === 0;
      rows.show(columns, [...groups.values()].sort((a, b) => b.count - a.count), "None yet.");
      fill(progress, !last && note(more ? "Still counting…" : "Only the first messages were counted."));
      return more;
    }, wanted).catch((error) => fill(rows.element, note(textOf(error))));
  }
  return {element, load};
}
