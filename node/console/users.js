// Users and their rights.
import {call, path} from "./api.js";
import {ask} from "./dialog.js";
import {bar, button, el, toast} from "./dom.js";
import {listPage} from "./listing.js";

/**
 * @typedef {{pattern: string, rights: string}} Grant
 * @typedef {{name: string, grants: Grant[]}} User
 */

/** @type {import("./dialog.js").Field[]} */
const PASSWORD_FIELDS = [
  {name: "password", label: "Password", secret: true, required: true},
  {name: "again", label: "Once more", secret: true, required: true},
];

/** @param {Record<string, string>} given @returns {string} */
function passwordBody({password, again}) {
  if (password !== again) throw new Error("The two passwords differ.");
  return JSON.stringify({password});
}

/** @param {() => void} changed */
function add(changed) {
  ask({
    title: "Add a user",
    text: "It has no rights until you grant some.",
    fields: [{name: "user", label: "Name", required: true}, ...PASSWORD_FIELDS],
    verb: "Add",
    submit: (given) => call("POST", path`users/${given.user}`, {}, passwordBody(given)).then(changed),
  });
}

/** @param {string} user */
function changePassword(user) {
  ask({
    title: `Change the password of ${user}`,
    text: "Its connections end, and what they hold goes back without counting as an attempt.",
    fields: PASSWORD_FIELDS,
    verb: "Change",
    danger: true,
    async submit(given) {
      await call("PUT", path`users/${user}/password`, {}, passwordBody(given));
      toast(`Changed the password of ${user}.`);
    },
  });
}

/** @param {string} user @param {() => void} changed */
function grant(user, changed) {
  ask({
    title: `Grant rights to ${user}`,
    fields: [
      {name: "rights", label: "Rights, separated by commas", hint: "monitor, browse, send, receive, admin",
        required: true},
      {name: "pattern", label: "Queues and topics", hint: "orders.>", required: true},
    ],
    verb: "Grant",
    submit: ({rights, pattern}) => call("PUT", path`users/${user}/grants/${pattern}`, {rights}).then(changed),
  });
}

/** @param {string} user @param {Grant} granted @param {() => void} changed */
function revoke(user, {pattern, rights}, changed) {
  ask({
    title: `Revoke rights of ${user} on ${pattern}?`,
    text: "Consumers that the user may no longer have end at once.",
    fields: [{name: "rights", label: "Rights, separated by commas", value: rights, required: true}],
    verb: "Revoke",
    danger: true,
    submit: (given) => call("DELETE", path`users/${user}/grants/${pattern}`, given).then(changed),
  });
}

/** @param {string} user @param {() => void} changed */
function remove(user, changed) {
  ask({
    title: `Remove ${user}?`,
    text: "Its connections end, and what they hold goes back without counting as an attempt.",
    verb: "Remove",
    danger: true,
    submit: () => call("DELETE", path`users/${user}`).then(changed),
  });
}

/** @param {import("./dom.js").Page} page */
export function usersPage(page) {
  /** @type {(user: string, granted: Grant) => HTMLElement} */
  const grantLine = (user, granted) => bar(
    el("span", {}, `${granted.rights.replace(/,/g, ", ")} on `, el("code", {}, granted.pattern)),
    button("Revoke", () => revoke(user, granted, page.refresh),
      {kind: "danger", key: JSON.stringify([user, granted.pattern])}));
  listPage(page, {
    title: "Users",
    route: "users",
    about: "Without admin on > you see only yourself.",
    add: button("Add a user", () => add(page.refresh), {kind: "primary"}),
    /** @type {import("./dom.js").Column<User>[]} */
    columns: [
      {title: "User", cell: ({name}) => name},
      {title: "Rights", cell: ({name, grants}) =>
        grants.length ? grants.map((granted) => grantLine(name, granted)) : "–"},
      {title: "", kind: "number", cell: ({name}) => [
        button("Grant", () => grant(name, page.refresh), {key: `grant ${name}`}), " ",
        button("Password", () => changePassword(name), {key: `password ${name}`}), " ",
        button("Remove", () => remove(name, page.refresh), {kind: "danger", key: `remove ${name}`})]},
    ],
  });
}
