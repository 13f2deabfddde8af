// Numbers and times, for people.

const numbers = new Intl.NumberFormat(undefined, {maximumFractionDigits: 0});
const moments = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
  hourCycle: "h23",
});

/** @param {number} value @returns {string} */
export function count(value) {
  return numbers.format(value);
}

/** @param {number} value @param {string} noun @returns {string} */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} perSecond @returns {string} */
export function rate(perSecond) {
  return `${perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond)}/s`;
}

/** @param {number} value @param {[number, string][]} units Largest first. @returns {string} */
function scaled(value, units) {
  const [size, name] = units.find(([each]) => value >= each) || units[units.length - 1];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${name}`;
}

/** @param {number} value @returns {string} */
export function bytes(value) {
  return scaled(value, [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);
}

/** @param {number} ms @returns {string} */
export function duration(ms) {
  return scaled(ms, [[86400e3, "d"], [3600e3, "h"], [60e3, "min"], [1000, "s"], [1, "ms"]]);
}

/** @param {string | number} time @returns {string} */
export function moment(time) {
  return moments.format(new Date(time));
}

/** @param {string} text @param {number} most @returns {string} */
export function cut(text, most) {
  return text.length > most ? `${text.slice(0, most)}…` : text;
}
