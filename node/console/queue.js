// One queue: its figures, its messages and what can be done to it.
import {call, list, path} from "./api.js";
import {depth, flowCharts} from "./chart.js";
import {queueConsumers} from "./clients.js";
import {deadLetters} from "./dead.js";
import {ask} from "./dialog.js";
import {bar, button, card, el, fill, table, toast} from "./dom.js";
import {bytes, count, duration} from "./format.js";
import {messageList} from "./messages.js";
import {queueBadges} from "./overview.js";
import {move, purge, replay} from "./repair.js";
import {changePolicy} from "./settings.js";

/** @typedef {import("./api.js").Queue} Queue */

// Smaller queues are listed again whenever they change; larger ones on request.
const LIVE_DEPTH = 10000, LIVE_BYTES = 16 << 20;

/** @param {Queue} queue @returns {HTMLElement[]} */
function tiles(queue) {
  return [
    ["Ready", count(queue.ready)], ["Delayed", count(queue.delayed)], ["Held", count(queue.held)],
    ["Longest held", queue.oldest_held_ms ? duration(queue.oldest_held_ms) : "–"],
    ["Consumers", count(queue.consumers)],
    ["Oldest", depth(queue) ? duration(queue.oldest_age_ms) : "–"], ["Size", bytes(queue.bytes)],
    ...queue.retained ? [["Retained", count(queue.retained)]] : [],
  ].map(([name, value]) => el("div", {"class": "card", "data-figure": name},
    el("span", {class: "faint"}, name), el("strong", {}, value)));
}

/** @param {string} name @param {() => void} changed */
function send(name, changed) {
  ask({
    title: `Send to ${name}`,
    fields: [
      {name: "body", label: "Body", long: true},
      {name: "correlation_id", label: "Correlation id"},
      {name: "properties", label: "Properties", hint: "{\"region\": \"eu\", \"amount\": 12}"},
      {name: "priority", label: "Priority", hint: "0 to 9; 4 if empty"},
      {name: "delay", label: "Delay", hint: "30s"},
    ],
    verb: "Send",
    async submit({body, ...query}) {
      const {id} = await call("POST", path`queues/${name}/messages`, query, body);
      toast(`Sent message ${id}.`);
      changed();
    },
  });
}

/** @param {string} name */
function remove(name) {
  ask({
    title: `Delete ${name}?`,
    text: "This destroys the queue with its subscriptions and messages, retained ones too, for good.",
    verb: "Delete it with",
    danger: true,
    async count() {
      /** @type {Queue} */
      const queue = await call("GET", path`queues/${name}`);
      return depth(queue) + (queue.retained || 0);
    },
    allowsNone: true,
    async submit() {
      await call("DELETE", path`queues/${name}`);
      location.hash = "#/";
    },
  });
}

/** @param {Queue} queue @param {() => void} changed @returns {import("./dom.js").Child[]} */
function heading(queue, changed) {
  const {name, paused} = queue;
  const all = {queue: name, filter: {}, what: `the messages of ${name}`, changed};
  const toggle = () => call("POST", path`queues/${name}/${paused ? "resume" : "pause"}`).then(changed);
  return [el("h1", {}, name), ...queueBadges(queue),
    button("Send a message", () => send(name, changed), {kind: "primary"}),
    button(paused ? "Resume" : "Pause", toggle, {key: "pause"}),
    Boolean(queue.retained) && button("Replay", () => replay(all)),
    button("Move", () => move(all)),
    button("Purge", () => purge(all), {kind: "danger"}),
    button("Delete", () => remove(name), {kind: "danger"})];
}

/** @param {import("./api.js").Setting[]} settings @returns {HTMLElement} */
function policyTable(settings) {
  return table([
    {title: "Key", cell: ({key}) => el("code", {}, key)},
    {title: "Value", cell: ({value, note}) => note ? `${value} (${note})` : value},
    {title: "Set on", cell: ({pattern}) =>
      pattern ? el("code", {}, pattern) : el("span", {class: "faint"}, "default")},
  ], settings);
}

/** @param {import("./dom.js").Page} page @param {string} name */
export function queuePage(page, name) {
  const top = bar(el("h1", {}, name)), figures = el("div", {class: "tiles"}), policy = el("div");
  const charts = flowCharts(), messages = messageList(name);
  const dead = deadLetters(name, changed, messages.search), consumers = queueConsumers(name, changed);
  let listed = "";
  function changed() {
    listed = "";
    page.refresh();
  }
  page.show(top, figures, charts.element, consumers.element, dead.element, messages.element,
    card("Policy", [button("Change", () => changePolicy({pattern: name}, changed))], policy));
  page.poll(async () => {
    /** @type {[Queue, import("./api.js").Setting[]]} */
    const [queue, settings] =
      await Promise.all([call("GET", path`queues/${name}`), list(path`queues/${name}/policy`)]);
    fill(top, ...heading(queue, changed));
    fill(figures, ...tiles(queue));
    fill(policy, policyTable(settings));
    charts.add([queue]);
    await consumers.load(queue.consumers > 0 || queue.held > 0);
    const state = [queue.ready, queue.delayed, queue.held, queue.sent, queue.dead_received].join();
    if (listed && (state === listed || depth(queue) > LIVE_DEPTH || queue.bytes > LIVE_BYTES)) return;
    listed = state;
    const hasDead = queue.dead_received > 0 || queue.parked > 0 || !dead.element.hidden;
    if (hasDead) dead.load();
    // No counter tells of dead letters that were moved here.
    messages.load().then((found) => {
      if (!hasDead && found.some((copy) => copy.dead)) dead.load();
    });
  });
}
