// Browsing and searching messages, in one queue or in all.
import {eachPage, list, path} from "./api.js";
import {badge, bar, button, card, el, fill, link, note, table, textOf} from "./dom.js";
import {count, cut, moment} from "./format.js";

/**
 * @typedef {import("./api.js").Copy} Copy
 * @typedef {import("./api.js").Query} Query
 */

const FIRST_ROWS = 50, ROWS_MAX = 800, PREVIEW = 90;

/** @param {string} text @returns {string} As a string in a selector. */
function quoted(text) {
  return `'${text.replace(/'/g, "''")}'`;
}

/** @type {Record<string, (text: string) => Query>} */
const SEARCHES = {
  "Correlation id": (text) => ({selector: `JMSCorrelationID = ${quoted(text)}`}),
  "Message id": (id) => ({id}),
  "Selector": (selector) => ({selector}),
};

/** @param {Copy} copy @returns {HTMLElement} */
export function stateBadge({state, dead, retained}) {
  if (retained) return badge(state, "faint");
  if (state === "ready") return dead ? badge("dead", "bad") : badge(state, "good");
  return badge(state, state === "parked" ? "bad" : "warn");
}

/** @type {import("./dom.js").Column<Copy>[]} */
const COLUMNS = [
  {title: "Id", kind: "tight", cell: (copy) => link("message", copy.id)},
  {title: "State", cell: stateBadge},
  {title: "Sent", kind: "tight", cell: (copy) => moment(copy.timestamp)},
  {title: "Correlation id", cell: (copy) => cut(copy.correlation_id || "", PREVIEW)},
  {title: "Body", cell: (copy) => copy.body === undefined
    ? el("span", {class: "faint"}, "binary") : el("code", {}, copy.body)},
  {title: "Failed attempts", kind: "number", cell: ({history = []}) =>
    count(history.filter(({outcome}) => outcome !== "edited").length)},
];
/** @type {import("./dom.js").Column<Copy>[]} */
const COLUMNS_ACROSS_QUEUES = [{title: "Queue", cell: (copy) => link("queue", copy.queue)}, ...COLUMNS];

/** @param {Copy} copy @returns {Copy} Without what a list does not show, which can be 16 MiB. */
function preview(copy) {
  const body = copy.map || copy.stream ? JSON.stringify(copy.map || copy.stream) : copy.body;
  return {...copy, body: body && cut(body, PREVIEW), body_base64: undefined, map: undefined,
    stream: undefined};
}

/** @param {(filter: Query) => void} search @param {string} value @returns {HTMLFormElement} */
function searchForm(search, value) {
  const by = el("select", {"name": "by", "aria-label": "Search by"},
    ...Object.keys(SEARCHES).map((name) => el("option", {}, name)));
  const text = el("input", {
    "name": "text", "type": "search", "class": "grow", "aria-label": "Search for", "spellcheck": "false",
    value,
  });
  const form = el("form", {class: "bar", role: "search"}, by, text, el("button", {}, "Search"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    search(text.value.trim() ? SEARCHES[by.value](text.value.trim()) : {});
  });
  return form;
}

/**
 * @param {string | undefined} queue Without one, all queues are searched.
 * @param {string} [typed] What the search box starts with.
 * @returns {{element: HTMLElement, load: () => Promise<Copy[]>, search: (filter: Query) => void}}
 */
export function messageList(queue, typed = "") {
  const rows = el("div", {id: "messages"}), columns = queue ? COLUMNS : COLUMNS_ACROSS_QUEUES;
  /** @type {Query} */
  let filter = {};
  let limit = FIRST_ROWS, latest = 0;

  /** @param {Copy[]} found @param {boolean} done */
  function draw(found, done) {
    const criteria = Object.values(filter).filter(Boolean).join(", ");
    fill(rows, criteria && note(`Matching ${criteria}`), found.length > 0 && table(columns, found),
      !done && note("Searching…"),
      done && found.length === 0 && note(criteria ? "No message matches." : "There are no messages."),
      found.length >= limit && note(`The first ${limit}${queue ? ", in the order of delivery" : ""}.`),
      found.length >= limit && limit < ROWS_MAX && button("Show more", () => {
        limit *= 2;
        return load();
      }));
  }
  async function load() {
    const mine = ++latest;
    /** @type {Copy[]} */
    let found = [];
    const route = queue ? path`queues/${queue}/messages` : "messages";
    const wanted = () => mine === latest && rows.isConnected;
    /** @param {unknown} error */
    function showError(error) {
      if (wanted()) fill(rows, el("p", {class: "bad", role: "alert"}, textOf(error)));
      return wanted();
    }
    await eachPage(route, {...filter, [queue ? "limit" : "count"]: limit}, (items, last) => {
      if (!wanted()) return false;
      found = [...found, ...items.map(preview)].slice(0, limit);
      draw(found, last || found.length >= limit);
      return found.length < limit;
    }, showError).catch(showError);
    return found;
  }
  /** @param {Query} wanted */
  function search(wanted) {
    filter = wanted;
    limit = FIRST_ROWS;
    draw([], false);
    load();
  }
  const element = card("Messages", [button("Refresh", load)], searchForm(search, typed), rows);
  return {element, load, search};
}

/** @param {import("./dom.js").Page} page @param {string} text A correlation id or a message's id. */
export function searchPage(page, text) {
  const messages = messageList(undefined, text), byId = el("div");
  byId.hidden = true;
  page.show(bar(el("h1", {}, "Search all queues")), byId, messages.element);
  if (!text) return;
  messages.search(SEARCHES["Correlation id"](text));
  // Most texts are no message's id, and the search beside this reports any other failure.
  list(path`messages/${text}`).then((copies) => {
    byId.hidden = false;
    fill(byId, card("The message with this id", [], table(COLUMNS_ACROSS_QUEUES, copies.map(preview))));
  }, () => {});
}
