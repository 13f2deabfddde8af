// The pages of policies and subscriptions.
import {call, path} from "./api.js";
import {ask} from "./dialog.js";
import {button, el, link} from "./dom.js";
import {listPage} from "./listing.js";

/**
 * @typedef {import("./dom.js").Page} Page
 * @typedef {Required<import("./api.js").Setting>} Setting
 * @typedef {{topic: string, queue: string, selector?: string}} Subscription
 */

const KEYS = [
  "max-deliveries", "retry-delay", "retry-multiplier", "retry-max-delay", "retry-jitter",
  "dead-letter", "expiry", "dead-letter-non-persistent", "ttl", "lease", "dedupe-size",
  "dedupe-window", "max-length", "max-bytes", "auto-create", "max-hold", "retry-in-cluster", "retain",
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
