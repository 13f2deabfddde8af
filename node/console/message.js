// One message: where each copy of it is, and all that has happened to it.
import {isMissing, list, path} from "./api.js";
import {redrive} from "./dead.js";
import {bar, button, card, el, facts, fill, link, note} from "./dom.js";
import {cut, duration, moment} from "./format.js";
import {stateBadge} from "./messages.js";

/**
 * @typedef {import("./api.js").Copy} Copy
 * @typedef {import("./dom.js").Child} Child
 */

const BODY_MAX = 100000;

/** @param {string} tone @param {Child[]} title @param {string} detail @returns {HTMLElement} */
function event(tone, title, detail) {
  return el("li", {class: tone}, el("div", {}, ...title), el("div", {class: "faint"}, detail));
}

/** @param {Copy} copy @returns {HTMLElement[]} */
function attempts({history = [], timestamp}) {
  return history.map(({time, consumer, outcome, reason}, i) => {
    const gap = Date.parse(time) - Date.parse(i ? history[i - 1].time : timestamp);
    return event("warn",
      [el("strong", {}, `Attempt ${i + 1}`), ` ${outcome}`, reason !== outcome && `: ${reason}`],
      [moment(time), `${duration(gap)} later`, consumer].filter(Boolean).join(" · "));
  });
}

/** @param {Copy} copy @returns {HTMLElement} */
function present({state, dead, dead_since: since, holder, until_ms: until = 0, queue}) {
  if (state === "held") return event("warn", [`Held by ${holder}`], `until ${moment(until)}`);
  if (state === "delayed") return event("faint", ["Waiting"], `until ${moment(until)}`);
  if (!dead) return event("good", ["Ready in ", link("queue", queue)], "for the next consumer");
  return event("bad",
    [el("strong", {}, state === "parked" ? "Parked" : "Dead"), " in ", link("queue", queue)],
    `${moment(since || 0)} · ${dead.cause}`);
}

/** @param {Copy} copy @returns {HTMLElement} */
function timeline(copy) {
  const origin = link("queue", copy.dead ? copy.dead.origin : copy.queue);
  const start = copy.topic ? [`Published to ${copy.topic}, for `, origin] : ["Sent to ", origin];
  return el("ol", {class: "timeline"},
    event("good", start, moment(copy.timestamp)), ...attempts(copy), present(copy));
}

/** @param {Copy} copy @returns {Child[]} */
function details(copy) {
  const properties = Object.entries(copy.properties);
  return [
    facts([["Correlation id", copy.correlation_id], ["Type", copy.type], ["Group", copy.group],
      ["Reply to", copy.reply_to], ["Content type", copy.content_type], ["Dedupe id", copy.dedupe_id],
      ["Priority", String(copy.priority)], ["Expires", copy.expires && moment(copy.expires)]]),
    properties.length > 0 && el("h2", {}, "Properties"),
    facts(properties.map(([name, value]) => [name, el("code", {}, JSON.stringify(value))])),
    el("h2", {}, "The policy that decides"),
    facts((copy.policy || []).map(({key, value, pattern, note: remark}) =>
      [key, `${value} (${pattern ? `set on ${pattern}` : "default"}${remark ? `; ${remark}` : ""})`])),
  ];
}

/** @param {Copy} copy @param {() => void} changed @returns {HTMLElement} */
function copyView(copy, changed) {
  const sendBack = copy.dead && button(`Send back to ${copy.dead.origin}`,
    () => redrive(copy.queue, {id: copy.id}).then(changed), {kind: "primary", key: copy.queue});
  return el("div", {class: "columns"},
    card("What happened", [stateBadge(copy), sendBack], timeline(copy)),
    card("Headers", [], ...details(copy)));
}

/** @param {Copy} copy @returns {HTMLElement} */
function bodyView({body, body_base64: encoded = ""}) {
  return card(body === undefined ? "Body, in Base64" : "Body", [],
    el("pre", {tabindex: "0"}, cut(body === undefined ? encoded : body, BODY_MAX)));
}

/** @param {import("./dom.js").Page} page @param {string} id */
export function messagePage(page, id) {
  const content = el("div", {class: "stack"});
  page.show(bar(el("h1", {}, `Message ${id}`)), content);
  page.poll(async () => {
    /** @type {Copy[]} */
    const copies = await list(path`messages/${id}`).catch((error) => {
      if (isMissing(error)) return [];
      throw error;
    });
    fill(content, ...copies.map((copy) => copyView(copy, page.refresh)),
      copies.length ? bodyView(copies[0])
        : card("Not stored", [], note("It was settled, or no message ever had this id.")));
  });
}
