// A modal form that stays open, showing why, until what it asks for has worked.
import {bar, button, el, textOf} from "./dom.js";

/**
 * @typedef {{name: string, label: string, value?: string, hint?: string, long?: boolean,
 *   required?: boolean, choices?: string[]}} Field
 * @typedef {{title: string, text?: string, fields?: Field[], verb: string, danger?: boolean,
 *   submit: (values: Record<string, string>) => Promise<unknown>}} Question
 */

/** @param {Field} field @returns {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} */
function control({name, value, hint = "", long, required = false, choices}) {
  const element = choices
    ? el("select", {name}, ...choices.map((choice) => el("option", {}, choice)))
    : el(long ? "textarea" : "input", {name, placeholder: hint, spellcheck: "false"});
  if (value !== undefined) element.value = value;
  element.required = required;
  return element;
}

/** @param {Question} question */
export function ask({title, text, fields = [], verb, danger, submit}) {
  const controls = fields.map(control);
  const problem = el("p", {class: "bad", role: "alert"});
  const confirm = el("button", {class: danger ? "danger" : "primary"}, verb);
  const form = el("form", {}, el("h2", {}, title), text && el("p", {}, text),
    ...fields.map(({label}, i) => el("label", {}, label, controls[i])),
    problem, bar(button("Cancel", () => dialog.close()), confirm));
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", {"aria-label": title}, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.hasAttribute("aria-disabled")) return;
    confirm.setAttribute("aria-disabled", "true");
    try {
      const given = controls.filter(({value}) => value !== "");
      await submit(Object.fromEntries(given.map(({name, value}) => [name, value])));
      dialog.close();
    } catch (error) {
      problem.textContent = textOf(error);
    }
    confirm.removeAttribute("aria-disabled");
  });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
