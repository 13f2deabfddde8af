// Shows the page that the address names, and keeps it up to date.
import {path} from "./api.js";
import {clientsPage, consumersPage} from "./clients.js";
import {byId, textOf} from "./dom.js";
import {messagePage} from "./message.js";
import {searchPage} from "./messages.js";
import {overviewPage} from "./overview.js";
import {queuePage} from "./queue.js";
import {policiesPage, subscriptionsPage} from "./settings.js";
import {usersPage} from "./users.js";

/** @typedef {import("./dom.js").Page} Page */

// A slow update waits longer for the next, so that an open console never burdens a large cluster.
const POLL_MS = 1000, REST_FACTOR = 5, POLL_MAX_MS = 10000;
// A node waits 10 s for a leader before it says that there is none.
const OVERDUE_MS = 3000;
const OVERDUE = "Waiting for the cluster, which may have no leader. This page is not current.";

/** @type {Map<string, (page: Page, name: string) => void>} */
const PAGES = new Map([
  ["queue", queuePage], ["message", messagePage], ["policies", policiesPage],
  ["subscriptions", subscriptionsPage], ["clients", clientsPage], ["consumers", consumersPage],
  ["users", usersPage], ["search", searchPage],
]);

/** @param {string} text */
function showTrouble(text) {
  byId("trouble").hidden = !text;
  if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
}

let pagesOpened = 0;

/** @returns {Page} */
function newPage() {
  const mine = ++pagesOpened;
  const isOpen = () => mine === pagesOpened;
  let wake = () => {}, wanted = false;
  return {
    show: (...nodes) => byId("page").replaceChildren(...nodes),
    refresh() {
      wanted = true;
      wake();
    },
    async poll(update) {
      while (isOpen()) {
        const start = performance.now();
        wanted = false;
        const overdue = setTimeout(() => {
          if (isOpen() && byId("trouble").hidden) showTrouble(OVERDUE);
        }, OVERDUE_MS);
        const trouble = document.hidden ? "" : await update().then(() => "", textOf);
        clearTimeout(overdue);
        if (isOpen()) showTrouble(trouble);
        const rest = Math.min(Math.max(POLL_MS, REST_FACTOR * (performance.now() - start)), POLL_MAX_MS);
        await new Promise((resolve) => {
          wake = () => resolve(undefined);
          setTimeout(wake, wanted ? 0 : trouble ? POLL_MS : rest);
        });
      }
    },
  };
}

function showPage() {
  // This decodes as much as it can of an address that was typed by hand, and never throws.
  const [, kind = "", ...rest] = location.hash.split("/");
  const name = new URLSearchParams(`n=${rest.join("/").replace(/[+&]/g, encodeURIComponent)}`).get("n");
  for (const tab of document.querySelectorAll("nav a")) {
    if (tab.getAttribute("href") === `#/${kind}`) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = [name || kind, "RaftQ"].filter(Boolean).join(" · ");
  showTrouble("");
  (PAGES.get(kind) || overviewPage)(newPage(), name || "");
}

byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  const id = new FormData(/** @type {HTMLFormElement} */ (event.target)).get("id");
  const hash = path`#/search/${String(id).trim()}`;
  if (location.hash === hash) showPage();
  else location.hash = hash;
});
window.addEventListener("hashchange", () => {
  showPage();
  byId("page").focus({preventScroll: true});
  window.scrollTo(0, 0);
});
showPage();
