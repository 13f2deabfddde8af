// The first page: the cluster, and all queues.
import {call, path} from "./api.js";
import {depth, flowCharts, rateMeter} from "./chart.js";
import {ask} from "./dialog.js";
import {badge, bar, button, card, el, fill, link, note} from "./dom.js";
import {bytes, count, counted, duration, rate} from "./format.js";
import {listLoader, pagedTable} from "./listing.js";

/**
 * @typedef {import("./api.js").Queue} Queue
 * @typedef {import("./chart.js").RatedQueue} RatedQueue
 */

// Without an answer for this long, what the page knew of the nodes is no longer shown.
const STATUS_STALE_MS = 3000;

/** @type {[string, (queue: RatedQueue) => number, (value: number) => string][]} */
const FIGURES = [
  ["Ready", (queue) => queue.ready, count],
  ["Delayed", (queue) => queue.delayed, count],
  ["Held", (queue) => queue.held, count],
  ["Consumers", (queue) => queue.consumers, count],
  ["Oldest", (queue) => queue.oldest_age_ms, duration],
  ["Size", (queue) => queue.bytes, bytes],
  ["Send rate", (queue) => queue.inRate, rate],
  ["Ack rate", (queue) => queue.ackRate, rate],
  ["Sent", (queue) => queue.sent, count],
  ["Acked", (queue) => queue.acked, count],
];

/** @param {import("./api.js").Member} node @param {boolean} current @returns {HTMLElement} */
function nodeCard({id, role, address, reachable, lag, free_bytes: free, version, lost_writes: lost},
  current) {
  const tone = role === "leader" ? "good" : role === "follower" ? "faint" : "warn";
  const facts = reachable
    ? [lag ? `${count(lag)} behind` : "up to date", free && `${bytes(free)} free`, version]
    : ["not heard from", lag && `${count(lag)} behind`];
  return el("section", {class: `card node ${current && role === "leader" ? "leader" : ""}`},
    bar(el("h2", {}, `Node ${id}`),
      !current ? badge("unknown", "warn") : reachable ? badge(role, tone) : badge("unreachable", "bad")),
    el("p", {class: "mono"}, address),
    lost && el("p", {}, badge("keeps confirmed writes that the cluster has lost", "bad")),
    note(current ? facts.filter(Boolean).join(" · ") : "no report from a leader"));
}

/** @param {import("./api.js").Status} status @returns {string} */
function summaryOf({leader, term, cluster_version: version = "1.0.0", unrouted_publications: unrouted}) {
  return [`Node ${leader} leads`, `term ${term}`, `version ${version}`,
    unrouted && `${counted(unrouted, "publication")} reached no queue`].filter(Boolean).join(" · ");
}

/** @param {Queue} queue @returns {import("./dom.js").Child[]} */
export function queueBadges(queue) {
  return [queue.dead_received > 0 && depth(queue) > 0 && badge("dead letters", "bad"),
    queue.parked > 0 && badge(`${count(queue.parked)} parked`, "bad"),
    queue.paused && badge("paused", "warn"), queue.temporary && badge("temporary", "faint")];
}

/**
 * @param {string} order @param {(order: string) => void} reorder
 * @returns {import("./dom.js").Column<RatedQueue>[]}
 */
function queueColumns(order, reorder) {
  return [
    {
      title: button("Queue", () => reorder("Queue")),
      sort: order === "Queue" ? "ascending" : undefined,
      cell: (queue) => [link("queue", queue.name), ...queueBadges(queue)],
    },
    ...FIGURES.map(([title, value, format]) => ({
      title: button(title, () => reorder(title)),
      sort: order === title ? "descending" : undefined,
      kind: "number",
      cell: (/** @type {RatedQueue} */ queue) =>
        value(queue) ? format(value(queue)) : el("span", {class: "faint"}, "–"),
    })),
  ];
}

function createQueue() {
  ask({
    title: "Create a queue",
    fields: [{name: "name", label: "Name", required: true}],
    verb: "Create",
    async submit({name}) {
      await call("PUT", path`queues/${name}`);
      location.hash = path`#/queue/${name}`;
    },
  });
}

/** @param {() => void} refresh @returns {{element: HTMLElement, load: () => Promise<Queue[]>}} */
function queueList(refresh) {
  const filter = el("input", {"type": "search", "placeholder": "Filter", "aria-label": "Filter queues"});
  const rows = pagedTable(), withRates = rateMeter(), loader = listLoader("queues", {}, refresh);
  /** @type {RatedQueue[]} */
  let all = [];
  let order = "Queue";
  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const found = all.filter(({name}) => name.toLowerCase().includes(wanted));
    const figure = FIGURES.find(([title]) => title === order);
    if (figure) found.sort((a, b) => figure[1](b) - figure[1](a));
    rows.show(queueColumns(order, reorder), found,
      all.length ? "No queue has that in its name." : "No queues yet. Sending to one creates it.");
  }
  /** @param {string} chosen */
  function reorder(chosen) {
    order = chosen;
    rows.rewind();
    draw();
    refresh();
  }
  filter.addEventListener("input", () => reorder(order));
  return {
    element: card("Queues", [filter, button("Create a queue", createQueue)], loader.element, rows.element),
    async load() {
      // The deepest queue, or the one that is looked for, may be the last.
      all = withRates(await loader.load(order !== "Queue" || filter.value.trim() !== ""));
      draw();
      return all;
    },
  };
}

/** @param {import("./dom.js").Page} page */
export function overviewPage(page) {
  const summary = el("span", {class: "faint"}), nodes = el("div", {class: "columns"});
  const charts = flowCharts(), queues = queueList(page.refresh);
  page.show(bar(el("h1", {}, "Cluster"), summary), nodes, charts.element, queues.element);
  /** @type {import("./api.js").Member[]} */
  let members = [];
  function showUnknown() {
    fill(summary, "No leader answers");
    fill(nodes, ...members.map((node) => nodeCard(node, false)));
  }
  async function updateNodes() {
    const stale = setTimeout(showUnknown, STATUS_STALE_MS);
    try {
      /** @type {import("./api.js").Status} */
      const status = await call("GET", "status");
      members = status.nodes;
      fill(summary, summaryOf(status));
      fill(nodes, ...members.map((node) => nodeCard(node, true)));
    } catch (error) {
      showUnknown();
      throw error;
    } finally {
      clearTimeout(stale);
    }
  }
  page.poll(async () => {
    const [all] = await Promise.all([queues.load(), updateNodes()]);
    charts.add(all);
  });
}
