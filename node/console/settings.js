// The pages of policies and subscriptions.
import {call, list, path} from "./api.js";
import {ask} from "./dialog.js";
import {bar, button, el, fill, link, note, table} from "./dom.js";
import {count} from "./format.js";

/**
 * @typedef {import("./dom.js").Page} Page
 * @typedef {Required<import("./api.js").Setting>} Setting
 * @typedef {{topic: string, queue: string, selector?: string}} Subscription
 */

const ROWS_MAX = 200;
const KEYS = [
  "max-deliveries", "retry-delay", "retry-multiplier", "retry-max-delay", "retry-jitter",
  "dead-letter", "expiry", "dead-letter-non-persistent", "ttl", "lease", "dedupe-size",
  "dedupe-window", "max-length", "max-bytes", "auto-create", "max-hold", "retry-in-cluster",
];

/** @param {Partial<Setting>} setting @param {() => void} changed */
export function changePolicy({pattern, key, value}, changed) {
  ask({
    title: "Set a policy",
    fields: [
      {name: "pattern", label: "Queues", hint: "orders.>", value: pattern, required: true},
      {name: "key", label: "Key", choices: KEYS, value: key},
      {name: "value", label: "Value", value, required: true},
    ],
    verb: "Set",
    submit: (given) => call("PATCH", path`policies/${given.pattern}`, {},
      JSON.stringify({[given.key]: given.value})).then(changed),
  });
}

/**
 * @template {object} Row
 * @param {Page} page
 * @param {{title: string, route: string, about: string, add: HTMLElement,
 *   columns: import("./dom.js").Column<Row>[]}} listing
 */
function listPage(page, {title, route, about, add, columns}) {
  const filter = el("input", {"type": "search", "placeholder": "Filter", "aria-label": "Filter"});
  const rows = el("section", {class: "card"});
  /** @type {Row[]} */
  let all = [];
  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const found = all.filter((row) => Object.values(row).join(" ").toLowerCase().includes(wanted));
    fill(rows, note(about), found.length ? table(columns, found.slice(0, ROWS_MAX)) : note("None."),
      found.length > ROWS_MAX && note(`The first ${ROWS_MAX} of ${count(found.length)}.`));
  }
  filter.addEventListener("input", draw);
  page.show(bar(el("h1", {}, title), filter, add), rows);
  page.poll(async () => {
    all = await list(route);
    draw();
  });
}

/** @param {Page} page */
export function policiesPage(page) {
  /** @type {(setting: Setting) => void} */
  const unset = ({pattern, key}) => ask({
    title: `Unset ${key} on ${pattern}?`,
    verb: "Unset",
    danger: true,
    submit: () => call("DELETE", path`policies/${pattern}`, {key}).then(page.refresh),
  });
  listPage(page, {
    title: "Policies",
    route: "policies",
    about: "A queue takes each key from the most specific pattern that sets it.",
    add: button("Set a policy", () => changePolicy({}, page.refresh), {kind: "primary"}),
    /** @type {import("./dom.js").Column<Setting>[]} */
    columns: [
      {title: "Pattern", cell: ({pattern}) => el("code", {}, pattern)},
      {title: "Key", cell: ({key}) => el("code", {}, key)},
      {title: "Value", cell: ({value}) => value},
      {title: "", kind: "number", cell: (row) => [
        button("Change", () => changePolicy(row, page.refresh), {key: `set ${row.key} ${row.pattern}`}),
        " ", button("Unset", () => unset(row), {kind: "danger", key: `unset ${row.key} ${row.pattern}`}),
      ]},
    ],
  });
}

/** @param {Page} page */
export function subscriptionsPage(page) {
  const subscribe = () => ask({
    title: "Subscribe a queue",
    fields: [
      {name: "topic", label: "Topics", hint: "orders.>", required: true},
      {name: "queue", label: "Queue", required: true},
      {name: "selector", label: "Selector", hint: "JMSType = 'paid'"},
    ],
    verb: "Subscribe",
    submit: ({topic, queue, selector}) =>
      call("PUT", path`subscriptions/${topic}/${queue}`, {selector}).then(page.refresh),
  });
  /** @type {(subscription: Subscription) => void} */
  const unsubscribe = ({topic, queue}) => ask({
    title: `Unsubscribe ${queue} from ${topic}?`,
    text: "It keeps the messages that it has, and gets no more.",
    verb: "Unsubscribe",
    danger: true,
    submit: () => call("DELETE", path`subscriptions/${topic}/${queue}`).then(page.refresh),
  });
  listPage(page, {
    title: "Subscriptions",
    route: "subscriptions",
    about: "A publication puts one copy in each queue whose pattern and selector match it.",
    add: button("Subscribe a queue", subscribe, {kind: "primary"}),
    /** @type {import("./dom.js").Column<Subscription>[]} */
    columns: [
      {title: "Topics", cell: ({topic}) => el("code", {}, topic)},
      {title: "Queue", cell: ({queue}) => link("queue", queue)},
      {title: "Selector", cell: ({selector}) => el("code", {}, selector)},
      {title: "", kind: "number", cell: (row) => button("Unsubscribe", () => unsubscribe(row),
        {kind: "danger", key: JSON.stringify([row.topic, row.queue])})},
    ],
  });
}
