// Building pages. Text only ever becomes text nodes, so nothing that users wrote is markup.

/**
 * @typedef {Node | string | false | undefined} Child
 * @typedef {{show: (...nodes: Node[]) => void, poll: (update: () => Promise<void>) => void,
 *   refresh: () => void}} Page
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string>} [attributes] @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} id @returns {HTMLElement} */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces what `parent` holds, unless nothing changed, and keeps the keyboard's place.
 * @param {HTMLElement} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fresh = el("div", {}, ...children);
  if (fresh.innerHTML === parent.innerHTML) return;
  const focused = document.activeElement;
  const key = focused instanceof HTMLElement && parent.contains(focused) && focused.dataset.key;
  parent.replaceChildren(...fresh.childNodes);
  const again = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (again instanceof HTMLElement) again.focus({preventScroll: true});
}

/** @param {unknown} error @returns {string} */
export function textOf(error) {
  return error instanceof Error ? error.message : String(error);
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 8000);
}

/**
 * @param {string} label @param {() => unknown} action
 * @param {{kind?: string, key?: string}} [options] `key` tells it from others of its label.
 * @returns {HTMLButtonElement}
 */
export function button(label, action, options = {}) {
  const {kind = "", key = label} = options;
  const element = el("button", {"type": "button", "class": kind, "data-key": key}, label);
  element.addEventListener("click", async () => {
    // Not `disabled`, which would drop the focus.
    if (element.hasAttribute("aria-disabled")) return;
    element.setAttribute("aria-disabled", "true");
    try {
      await action();
    } catch (error) {
      toast(textOf(error));
    }
    element.removeAttribute("aria-disabled");
  });
  return element;
}

/** @param {"queue" | "message"} page @param {string} name @returns {HTMLElement} */
export function link(page, name) {
  const href = `#/${page}/${encodeURIComponent(name)}`;
  return el("a", {href, "data-key": href, "class": page === "message" ? "mono" : ""}, name);
}

/** @param {string} text @param {string} tone @returns {HTMLElement} */
export function badge(text, tone) {
  return el("span", {class: `badge ${tone}`}, text);
}

/** @param {string} text @returns {HTMLElement} */
export function note(text) {
  return el("p", {class: "faint"}, text);
}

/** @param {Child[]} children @returns {HTMLElement} */
export function bar(...children) {
  return el("div", {class: "bar"}, ...children);
}

/** @param {string} title @param {Child[]} tools @param {Child[]} children @returns {HTMLElement} */
export function card(title, tools, ...children) {
  return el("section", {class: "card"}, bar(el("h2", {}, title), ...tools), ...children);
}

/** @param {[string, Child][]} pairs Those without a value are left out. @returns {HTMLElement} */
export function facts(pairs) {
  return el("dl", {}, ...pairs.filter(([, value]) => value)
    .flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

/**
 * @template Row
 * @typedef {{title: Child, cell: (row: Row) => Child | Child[], kind?: string, sort?: string}} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns @param {Row[]} rows @returns {HTMLElement}
 */
export function table(columns, rows) {
  const heads = columns.map(({title, kind = "", sort}) =>
    el("th", {scope: "col", class: kind, ...(sort ? {"aria-sort": sort} : {})}, title));
  const lines = rows.map((row) => el("tr", {}, ...columns.map(({cell, kind = ""}) =>
    el("td", {class: kind}, ...[cell(row)].flat()))));
  return el("table", {}, el("thead", {}, el("tr", {}, ...heads)), el("tbody", {}, ...lines));
}
