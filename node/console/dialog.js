// A modal form that stays open, showing why, until what it asks for has worked.
import {bar, button, el, textOf} from "./dom.js";
import {counted} from "./format.js";

/**
 * @typedef {{name: string, label: string, value?: string, hint?: string, long?: boolean,
 *   required?: boolean, secret?: boolean, choices?: string[]}} Field
 * @typedef {{title: string, text?: string, fields?: Field[], verb: string, danger?: boolean,
 *   count?: (values: Record<string, string>) => Promise<number>, allowsNone?: boolean,
 *   submit: (values: Record<string, string>, hits?: number) => Promise<unknown>}} Question
 *   With `count`, the button says how many messages it will hit, and waits until it knows.
 */

const TYPING_PAUSE_MS = 300;

/** @param {Field} field @returns {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} */
function control({name, value, hint = "", long, required = false, secret, choices}) {
  const element = choices
    ? el("select", {name}, ...choices.map((choice) => el("option", {}, choice)))
    : el(long ? "textarea" : "input", {name, placeholder: hint, spellcheck: "false",
      ...secret ? {type: "password", autocomplete: "new-password"} : {}});
  if (value !== undefined) element.value = value;
  element.required = required;
  return element;
}

/** @param {Question} question */
export function ask({title, text, fields = [], verb, danger, count, allowsNone, submit}) {
  const controls = fields.map(control);
  const values = () =>
    Object.fromEntries(controls.filter(({value}) => value !== "").map(({name, value}) => [name, value]));
  const problem = el("p", {class: "bad", role: "alert"});
  const confirm = el("button", {class: danger ? "danger" : "primary"}, verb);
  const form = el("form", {}, el("h2", {}, title), text && el("p", {}, text),
    ...fields.map(({label}, i) => el("label", {}, label, controls[i])),
    problem, bar(button("Cancel", () => dialog.close()), confirm));
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", {"aria-label": title}, form);
  /** @type {number | undefined} */
  let hits;
  let latest = 0, submitting = false;
  /** @type {(label: string, waits: boolean) => void} */
  const offer = (label, waits) => {
    confirm.textContent = label;
    if (waits) confirm.setAttribute("aria-disabled", "true");
    else confirm.removeAttribute("aria-disabled");
  };
  /** @param {number} pause */
  async function recount(pause) {
    const mine = ++latest;
    hits = undefined;
    if (!count || !form.checkValidity()) return offer(verb, false);
    offer("Counting…", true);
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (mine !== latest) return;
    const answer = await count(values()).catch(textOf);
    if (mine !== latest) return;
    // A cluster that is being upgraded cannot count a purge, which must still be possible.
    problem.textContent = typeof answer === "string" ? `Could not count: ${answer}` : "";
    if (typeof answer === "string") return offer(`${verb} without a count`, false);
    hits = answer;
    offer(`${verb} ${counted(hits, "message")}`, hits === 0 && !allowsNone);
  }
  form.addEventListener("input", () => recount(TYPING_PAUSE_MS));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submitting || confirm.hasAttribute("aria-disabled")) return;
    submitting = true;
    confirm.setAttribute("aria-disabled", "true");
    try {
      await submit(values(), hits);
      dialog.close();
    } catch (error) {
      problem.textContent = textOf(error);
    }
    submitting = false;
    confirm.removeAttribute("aria-disabled");
  });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  recount(0);
}
