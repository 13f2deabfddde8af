// One message: where each copy of it is, and all that has happened to it.
import {isMissing, list, path} from "./api.js";
import {bodyCard, edit} from "./body.js";
import {bar, button, card, el, facts, fill, link, note} from "./dom.js";
import {duration, moment} from "./format.js";
import {stateBadge} from "./messages.js";
import {move, purge, redrive, replay} from "./repair.js";

/**
 * @typedef {import("./api.js").Copy} Copy
 * @typedef {import("./dom.js").Child} Child
 */

/** @param {string} tone @param {Child[]} title @param {string} detail @returns {HTMLElement} */
function event(tone, title, detail) {
  return el("li", {class: tone}, el("div", {}, ...title), el("div", {class: "faint"}, detail));
}

/** @param {Copy} copy @returns {HTMLElement[]} */
function attempts({history = [], timestamp}) {
  let number = 0;
  return history.map(({time, consumer, outcome, reason}, i) => {
    const gap = Date.parse(time) - Date.parse(i ? history[i - 1].time : timestamp);
    const detail = [moment(time), `${duration(gap)} later`, consumer].filter(Boolean).join(" · ");
    if (outcome === "edited") return event("faint", [el("strong", {}, "Edited"), `: ${reason}`], detail);
    return event("warn",
      [el("strong", {}, `Attempt ${++number}`), ` ${outcome}`, reason !== outcome && `: ${reason}`], detail);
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
function ending({state, queue, ended_ms: time = 0, ended_by: by, ended_user: user, ended_cause: cause,
  retained_until_ms: until}) {
  return event(state === "acked" ? "good" : "bad",
    [el("strong", {}, state[0].toUpperCase() + state.slice(1)), " in ", link("queue", queue),
      by && ` by ${by}`, user && `, as the user ${user}`],
    [moment(time), cause, until && `retained until ${moment(until)}`].filter(Boolean).join(" · "));
}

/** @param {Copy} copy @returns {HTMLElement} */
function timeline(copy) {
  // Only a dead letter records where it came from. Any other may have been moved.
  const start = [copy.topic ? `Published to ${copy.topic}` : "Sent",
    ...copy.dead ? [copy.topic ? ", for " : " to ", link("queue", copy.dead.origin)] : []];
  return el("ol", {class: "timeline"},
    event("good", start, moment(copy.timestamp)), ...attempts(copy),
    copy.retained ? ending(copy) : present(copy));
}

/** @param {Copy} copy @returns {Child[]} */
function details(copy) {
  const properties = Object.entries(copy.properties);
  return [
    facts([["Correlation id", copy.correlation_id], ["Type", copy.type], ["Group", copy.group],
      ["Reply to", copy.reply_to], ["Content type", copy.content_type], ["Dedupe id", copy.dedupe_id],
      ["JMS message id", copy.jms_message_id],
      ["Priority", String(copy.priority)], ["Expires", copy.expires && moment(copy.expires)]]),
    properties.length > 0 && el("h2", {}, "Properties"),
    facts(properties.map(([name, value]) => [name, el("code", {}, JSON.stringify(value))])),
    copy.policy && el("h2", {}, "The policy that decides"),
    facts((copy.policy || []).map(({key, value, pattern, note: remark}) =>
      [key, `${value} (${pattern ? `set on ${pattern}` : "default"}${remark ? `; ${remark}` : ""})`])),
  ];
}

/** @param {Copy} copy @param {() => void} changed @returns {Child[]} */
function actions(copy, changed) {
  const {id, queue, dead} = copy;
  const target = {queue, filter: {id}, what: `${id} from ${queue}`, changed};
  /** @type {(label: string, action: () => void, kind?: string) => HTMLElement} */
  const act = (label, action, kind) => button(label, action, {kind, key: `${label} ${queue}`});
  if (copy.retained) return [act("Replay", () => replay(target), "primary")];
  if (copy.state === "held") return [note("To change it, wait until its consumer returns it, or kick that.")];
  return [dead && act(`Send back to ${dead.origin}`, () => redrive(target), "primary"),
    act("Edit", () => edit(copy)), act("Move", () => move(target)),
    act("Delete", () => purge(target, "Delete"), "danger")];
}

/** @param {Copy} copy @param {() => void} changed @returns {HTMLElement} */
function copyView(copy, changed) {
  return el("div", {class: "columns"},
    card("What happened", [stateBadge(copy)], timeline(copy), bar(...actions(copy, changed))),
    card("Headers", [], ...details(copy)));
}

/** @param {import("./dom.js").Page} page @param {string} id */
export function messagePage(page, id) {
  const content = el("div", {class: "stack"}, note("Loading…")), body = el("div");
  page.show(bar(el("h1", {}, `Message ${id}`)), content, body);
  page.poll(async () => {
    /** @type {Copy[]} */
    const copies = await list(path`messages/${id}`).catch((error) => {
      if (isMissing(error)) return [];
      throw error;
    });
    fill(content, ...copies.map((copy) => copyView(copy, page.refresh)),
      copies.length === 0 &&
        card("Not stored", [], note("It was settled or edited, or no message ever had this id.")));
    // The body of an id never changes, so its card is made once and keeps its place and its view.
    if (copies.length === 0) fill(body);
    else if (!body.firstChild) fill(body, bodyCard(copies[0]));
  });
}
