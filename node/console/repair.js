// Dialogs that change the messages of a queue that a filter selects. Each counts them first.
import {call, path} from "./api.js";
import {ask} from "./dialog.js";
import {toast} from "./dom.js";
import {count, counted} from "./format.js";

/**
 * @typedef {{queue: string, filter: import("./api.js").Query, what: string, changed: () => void}} Target
 *   `what` names the messages in a title.
 */

const DRY_RUN = {dry_run: "true"};

/** @param {string} done @param {number} total @param {number} stayed @param {string} why */
function report(done, total, stayed, why) {
  toast(`${done} ${counted(total, "message")}.${stayed ? ` ${count(stayed)} stayed: ${why}.` : ""}`);
}

/** @param {Target} target @param {string} [verb] */
export function purge({queue, filter, what, changed}, verb = "Purge") {
  const route = path`queues/${queue}/messages`;
  ask({
    title: `${verb} ${what}?`,
    text: "This cannot be undone, unless the queue's policy has retain. What consumers hold stays.",
    verb,
    danger: true,
    count: async () => (await call("DELETE", route, {...filter, ...DRY_RUN})).purged,
    // Messages that arrive while the dialog is open must not make it destroy more than it said.
    async submit(_, most) {
      const {purged} = await call("DELETE", route, {...filter, count: most});
      toast(`${verb}d ${counted(purged, "message")}.`);
      changed();
    },
  });
}

/** @param {Target} target */
export function move({queue, filter, what, changed}) {
  const route = path`queues/${queue}/move`;
  ask({
    title: `Move ${what}`,
    text: "Ids and history are kept. What consumers hold, or the other queue has no room for, stays.",
    fields: [{name: "to", label: "To the queue", required: true}],
    verb: "Move",
    count: async (given) => (await call("POST", route, {...filter, ...given, ...DRY_RUN})).moved,
    async submit(given) {
      const {moved, stayed} = await call("POST", route, {...filter, ...given});
      report("Moved", moved, stayed, `held by a consumer, or ${given.to} is full`);
      changed();
    },
  });
}

/** @param {Target} target */
export function redrive({queue, filter, what, changed}) {
  const route = path`queues/${queue}/redrive`;
  ask({
    title: `Send back ${what}?`,
    text: "Each returns to the queue that it came from, with a fresh count of deliveries.",
    fields: filter.id ? [] : [{name: "count", label: "At most", hint: "10 to try a few; all if empty"}],
    verb: "Send back",
    count: async (given) => (await call("POST", route, {...filter, ...given, ...DRY_RUN})).redriven,
    async submit(given) {
      const {redriven, stayed} = await call("POST", route, {...filter, ...given});
      report("Sent back", redriven, stayed,
        "held by a consumer, or the origin is full, missing or not yours");
      changed();
    },
  });
}

/** @param {Target} target */
export function replay({queue, filter, what, changed}) {
  const route = path`queues/${queue}/replay`;
  ask({
    title: `Replay ${what}`,
    text: `What was acked, purged or discarded goes back into ${queue}, and is delivered again.`,
    fields: filter.id ? [] : [
      {name: "since", label: "Ended since", hint: "10m, or 2025-06-01T14:00:00Z", required: true},
      {name: "selector", label: "Selector", hint: "JMSType = 'paid'"},
    ],
    verb: "Replay",
    count: async (given) => (await call("POST", route, {...filter, ...given, ...DRY_RUN})).replayed,
    async submit(given) {
      const {replayed, stayed} = await call("POST", route, {...filter, ...given});
      report("Replayed", replayed, stayed, `${queue} is full`);
      changed();
    },
  });
}
