// A message's body: showing, downloading and editing it.
import {call, path} from "./api.js";
import {ask} from "./dialog.js";
import {button, card, el, fill, note, toast} from "./dom.js";
import {count, cut} from "./format.js";

/** @typedef {import("./api.js").Copy} Copy */

// DEPTH_MAX keeps the indentation of a deeply nested body from growing with the square of its size.
const SHOWN_MAX = 100000, DEPTH_MAX = 20;

/** @param {string} text @returns {boolean} */
function isJson(text) {
  try {
    return JSON.parse(text) instanceof Object;
  } catch (error) {
    return false;
  }
}

/**
 * Changes only white space. Parsing and printing would round long numbers and drop repeated keys.
 * @param {string} json @returns {string}
 */
function indented(json) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, DEPTH_MAX))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|[[{]\s*[\]}]|[[\]{},:]|\s+/g, (token) => {
    if (token[0] === "\"") return token;
    if (token === ",") return `,${newline()}`;
    if (token === ":") return ": ";
    if (token === "{" || token === "[") {
      depth++;
      return token + newline();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newline() + token;
    }
    return token.replace(/\s/g, "");
  });
}

/** @param {Copy} copy */
function download({id, body, body_base64: encoded = ""}) {
  const bytes = body === undefined ? Uint8Array.from(atob(encoded), (each) => each.charCodeAt(0)) : body;
  const href = URL.createObjectURL(new Blob([bytes], {type: "application/octet-stream"}));
  el("a", {href, download: `${id}.${body === undefined ? "bin" : isJson(body) ? "json" : "txt"}`}).click();
  URL.revokeObjectURL(href);
}

/** @param {Copy} copy @returns {HTMLElement} */
export function bodyCard(copy) {
  const values = copy.map || copy.stream;
  const readable = values ? JSON.stringify(values) : copy.body;
  const text = readable === undefined ? copy.body_base64 || "" : readable;
  const canFormat = readable !== undefined && text.length <= SHOWN_MAX && isJson(text);
  const shown = el("pre", {tabindex: "0"});
  let formatted = false;
  const toggle = button("As sent", () => turn());
  function turn() {
    formatted = canFormat && !formatted;
    toggle.textContent = formatted ? "As sent" : "Formatted";
    fill(shown, formatted ? indented(text) : cut(text, SHOWN_MAX));
  }
  turn();
  return card(readable === undefined ? "Body, in Base64" : "Body",
    [canFormat && toggle, button("Download", () => download(copy))], shown,
    text.length > SHOWN_MAX && note(`The first ${count(SHOWN_MAX)} characters. Download it for the rest.`));
}

/** @param {Copy} copy */
export function edit({id, queue, body}) {
  // A browser's text box would turn each CR into an LF.
  const editable = body !== undefined && body.length <= SHOWN_MAX && !body.includes("\r");
  ask({
    title: `Edit ${id} in ${queue}`,
    text: "The mended message takes this one's place, with its history and a new id." +
      (editable ? "" : " This body is binary, long or has carriage returns: change it with qctl edit."),
    fields: [
      ...editable ? [{name: "body", label: "Body", long: true, value: body, required: body !== ""}] : [],
      {name: "properties", label: "Set properties", hint: "{\"postcode\": \"N1\"}"},
      {name: "unset", label: "Remove a property"},
    ],
    verb: "Replace 1 message",
    async submit({body: mended, ...query}) {
      const made = await call("PATCH", path`queues/${queue}/messages/${id}`, query,
        mended === body ? undefined : mended);
      toast(`Message ${made.id} replaces ${id}.`);
      location.hash = path`#/message/${made.id}`;
    },
  });
}
