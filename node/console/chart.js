// Live charts of depth and rates, drawn from the samples that this page has taken.
import {bar, el, fill} from "./dom.js";
import {count, duration, rate} from "./format.js";

/**
 * @typedef {import("./api.js").Queue} Queue
 * @typedef {{time: number, values: number[]}} Sample
 */

const SPAN_MS = 5 * 60e3, LEAST_SPAN_MS = 20e3, SIZE = 100, RATE_SPAN_MS = 5000;

/** @param {Queue} queue @returns {number} */
export function depth({ready, delayed, held, parked}) {
  return ready + delayed + held + parked;
}

/** @param {Queue} queue @returns {number} */
function arrived({sent, dead_received: dead}) {
  return sent + dead;
}

/**
 * @typedef {Queue & {inRate: number, ackRate: number}} RatedQueue
 * @returns {(queues: Queue[]) => RatedQueue[]} Adds the rates of the last few seconds to each sample.
 */
export function rateMeter() {
  /** @type {{time: number, queues: Map<string, Queue>}[]} */
  const samples = [];
  return (queues) => {
    const time = performance.now();
    while (samples.length > 1 && time - samples[1].time >= RATE_SPAN_MS) samples.shift();
    const rated = queues.map((queue) => {
      const since = samples.find((sample) => sample.queues.has(queue.name));
      const before = since && since.queues.get(queue.name);
      if (!since || !before) return {...queue, inRate: 0, ackRate: 0};
      const perSecond = (/** @type {number} */ rise) => 1000 * Math.max(rise, 0) / (time - since.time);
      return {...queue, inRate: perSecond(arrived(queue) - arrived(before)),
        ackRate: perSecond(queue.acked - before.acked)};
    });
    samples.push({time, queues: new Map(queues.map((queue) => [queue.name, queue]))});
    return rated;
  };
}

/** @param {string} tag @param {Record<string, string>} attributes @returns {Element} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {number} value @returns {number} The next of 1, 2, 5, 10, 20 and so on. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 5].find((step) => step * power >= value) || 10);
}

/** @param {Sample[]} samples @param {number} span @param {number} top @returns {Element} */
function plot(samples, span, top) {
  const svg = shape("svg", {
    "viewBox": `0 0 ${SIZE} ${SIZE}`, "preserveAspectRatio": "none", "aria-hidden": "true",
  });
  const last = samples[samples.length - 1];
  const xs = samples.map(({time}) => (SIZE * (1 - (last.time - time) / span)).toFixed(2));
  last.values.forEach((_, i) => {
    const points = samples.map(({values}, j) => `${xs[j]},${(SIZE * (1 - values[i] / top)).toFixed(1)}`)
      .join(" ");
    svg.prepend(
      shape("polygon", {class: `series${i}`, points: `${xs[0]},${SIZE} ${points} ${SIZE},${SIZE}`}),
      shape("polyline", {class: `series${i}`, points}));
  });
  return svg;
}

/**
 * @param {string} title @param {string[]} names @param {(value: number) => string} format
 * @returns {{element: HTMLElement, add: (values: number[]) => void}}
 */
function chart(title, names, format) {
  const element = el("section", {class: "card chart"});
  /** @type {Sample[]} */
  let samples = [];
  /** @param {number[]} values */
  function add(values) {
    const now = performance.now();
    samples = [...samples.filter(({time}) => now - time < SPAN_MS), {time: now, values}];
    const span = Math.max(now - samples[0].time, LEAST_SPAN_MS);
    const top = roundUp(Math.max(...samples.flatMap((sample) => sample.values)));
    fill(element,
      bar(el("h2", {}, title), ...names.map((name, i) =>
        el("span", {class: `series${i}`}, `● ${name} ${format(values[i])}`))),
      el("div", {}, el("div", {class: "axis"}, format(top)), plot(samples, span, top),
        el("div", {class: "axis"}, el("span", {}, `${duration(span)} ago`), "now")));
  }
  return {element, add};
}

/** @returns {{element: HTMLElement, add: (queues: Queue[]) => void}} Of the queues together. */
export function flowCharts() {
  const depths = chart("Depth", ["waiting", "held"], count);
  const rates = chart("Rates", ["in", "acked", "dead"], rate);
  /** @type {Map<string, Queue>} */
  let before = new Map();
  let beforeTime = 0;
  /** @param {Queue[]} queues */
  function add(queues) {
    /** @type {(of: (queue: Queue) => number) => number} */
    const sum = (of) => queues.reduce((total, queue) => total + of(queue), 0);
    const time = performance.now(), held = sum((queue) => queue.held);
    // Queue by queue, since the counters of one that has just been loaded are no rise.
    /** @type {(of: (queue: Queue) => number) => number} */
    const perSecond = (of) => 1000 / (time - beforeTime) *
      sum((queue) => Math.max(of(queue) - of(before.get(queue.name) || queue), 0));
    depths.add([sum(depth) - held, held]);
    rates.add([perSecond(arrived), perSecond((q) => q.acked), perSecond((q) => q.dead_lettered)]);
    before = new Map(queues.map((queue) => [queue.name, queue]));
    beforeTime = time;
  }
  return {element: el("div", {class: "columns"}, depths.element, rates.element), add};
}
