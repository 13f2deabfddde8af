// A queue's dead letters, grouped by why they died, and sending them back.
import {call, eachPage, path} from "./api.js";
import {ask} from "./dialog.js";
import {button, card, el, fill, link, note, table, textOf, toast} from "./dom.js";
import {count, counted} from "./format.js";

/**
 * @typedef {import("./api.js").Query} Query
 * @typedef {{origin: string, cause: string, reason?: string, count: number}} Group
 */

// Reasons can all differ, so both what is kept and what is shown have a limit.
const GROUPS_MAX = 5000, ROWS_MAX = 30;

/** @param {string} text @returns {string} As a string in a selector. */
export function quoted(text) {
  return `'${text.replace(/'/g, "''")}'`;
}

/** @param {string} queue @param {Query} filter @returns {Promise<void>} */
export async function redrive(queue, filter) {
  const {redriven, stayed} = await call("POST", path`queues/${queue}/redrive`, filter);
  const why = "held by a consumer, or the origin is full, missing or not yours";
  toast(`Sent back ${counted(redriven, "message")}.` +
    (stayed ? ` ${count(stayed)} stayed: ${why}.` : ""));
}

/** @param {Group} group @returns {Query} */
function filterOf({origin, cause, reason = ""}) {
  return {selector: `dead_origin = ${quoted(origin)} AND dead_cause = ${quoted(cause)}`, reason};
}

/**
 * @param {string} queue @param {() => void} changed @param {(filter: Query) => void} show
 * @returns {{element: HTMLElement, load: () => Promise<void>}}
 */
export function deadLetters(queue, changed, show) {
  const rows = el("div");
  /** @type {(what: string, filter: Query) => void} */
  const sendBack = (what, filter) => ask({
    title: `Send back ${what}?`,
    text: "Each returns to the queue that it came from, with a fresh count of deliveries.",
    verb: "Send back",
    submit: () => redrive(queue, filter).then(changed),
  });
  /** @type {import("./dom.js").Column<Group>[]} */
  const columns = [
    {title: "Reason", cell: (group) => group.reason || "–"},
    {title: "Cause", kind: "tight", cell: (group) => group.cause},
    {title: "From", cell: (group) => link("queue", group.origin)},
    {title: "Messages", kind: "number", cell: (group) => count(group.count)},
    {title: "", kind: "number", cell: (group) => {
      const key = JSON.stringify(filterOf(group));
      return [button("Show", () => show(filterOf(group)), {key: `show ${key}`}), " ",
        button("Send back", () => sendBack(counted(group.count, "message"), filterOf(group)), {key})];
    }},
  ];
  const all = button("Send all back", () => sendBack("all dead letters", {}));
  const element = card("Dead letters by reason", [all], rows);
  element.hidden = true;

  let latest = 0;
  async function load() {
    const mine = ++latest;
    /** @type {Map<string, Group>} */
    const groups = new Map();
    await eachPage(path`queues/${queue}/reasons`, {}, (/** @type {Group[]} */ items, last) => {
      if (mine !== latest || !element.isConnected) return false;
      for (const item of items) {
        const key = JSON.stringify(filterOf(item)), known = groups.get(key);
        groups.set(key, {...item, count: item.count + (known ? known.count : 0)});
      }
      const largest = [...groups.values()].sort((a, b) => b.count - a.count).slice(0, ROWS_MAX);
      const more = !last && groups.size < GROUPS_MAX;
      element.hidden = last && groups.size === 0;
      fill(rows, table(columns, largest), more && note("Still counting…"),
        groups.size > ROWS_MAX && note(`The ${ROWS_MAX} largest of ${count(groups.size)} groups` +
          (last ? "." : " among the first messages.")));
      return more;
    }).catch((error) => fill(rows, note(textOf(error))));
  }
  return {element, load};
}
