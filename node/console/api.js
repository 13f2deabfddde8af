// The node's HTTP routes, and the shapes of what they return.

/**
 * @typedef {{id: number, address: string, role: string, voter: boolean, reachable: boolean,
 *   lag: number, free_bytes?: number, version?: string, lost_writes?: boolean}} Member
 * @typedef {{leader: number, term: number, cluster_version?: string, unrouted_publications?: number,
 *   nodes: Member[]}} Status
 * @typedef {{name: string, ready: number, delayed: number, held: number, parked: number,
 *   consumers: number, oldest_age_ms: number, bytes: number, paused?: boolean, temporary?: boolean,
 *   sent: number, acked: number, dead_lettered: number, dead_received: number,
 *   oldest_held_ms?: number, retained?: number}} Queue
 * @typedef {{key: string, value: string, pattern?: string, note?: string}} Setting
 * @typedef {{time: string, consumer?: string, outcome: string, reason: string}} Attempt
 * @typedef {{id: string, queue: string, topic?: string, body?: string, body_base64?: string,
 *   map?: object, stream?: unknown[], jms_message_id?: string,
 *   properties: Record<string, unknown>, deliveries: number, priority: number, timestamp: string,
 *   expires?: string, correlation_id?: string, reply_to?: string, type?: string, group?: string,
 *   content_type?: string, dedupe_id?: string, dead?: {origin: string, cause: string},
 *   dead_since?: string, history?: Attempt[], state: string, holder?: string, until_ms?: number,
 *   policy?: Setting[], dead_reason?: string, retained?: boolean, ended_ms?: number, ended_by?: string,
 *   ended_user?: string, ended_cause?: string, retained_until_ms?: number}} Copy
 * @typedef {Record<string, string | number | undefined>} Query
 */

const PASSING = ["unreachable", "not-done", "outcome-unknown"], RETRY_MS = 1000;

export class Refusal extends Error {
  /** @param {string} message @param {string} code */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error @returns {boolean} */
export function isMissing(error) {
  return error instanceof Refusal && error.code === "not-found";
}

/**
 * A template tag that keeps each name one segment of the path.
 * @param {TemplateStringsArray} parts @param {string[]} names @returns {string}
 */
export function path(parts, ...names) {
  return parts.reduce((whole, part, i) => whole + encodeURIComponent(names[i - 1]) + part);
}

/**
 * @param {string} method @param {string} route @param {Query} [query] @param {string} [body]
 * @returns {Promise<any>}
 */
export async function call(method, route, query = {}, body = undefined) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) search.set(name, String(value));
  }
  // Relative to the bare address, since fetch refuses one that holds a user and password.
  const url = new URL(`v1/${route}?${search}`, location.origin + location.pathname);
  const bytes = body === undefined ? undefined : new TextEncoder().encode(body);
  const response = await fetch(url.href, {method, body: bytes}).catch(() => {
    throw new Refusal("This node does not answer. Try another node's console.", "unreachable");
  });
  if (response.status === 204) return {};
  const result = await response.json();
  if (!response.ok) throw new Refusal(result.error, result.code);
  return result;
}

/**
 * Gives each page of a list to `take`, until that returns false. While the cluster does not answer,
 * a page is asked for again for as long as `waits` returns true.
 * @param {string} route @param {Query} query @param {(items: any[], last: boolean) => boolean} take
 * @param {(error: Refusal) => boolean} [waits] @returns {Promise<void>}
 */
export async function eachPage(route, query, take, waits = () => false) {
  /** @type {(cursor?: string) => Promise<any>} */
  const get = (cursor) => call("GET", route, {...query, cursor}).catch(async (error) => {
    if (!PASSING.includes(error.code) || !waits(error)) throw error;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    return get(cursor);
  });
  let page = await get();
  while (take(page.items, !page.cursor) && page.cursor) page = await get(page.cursor);
}

/** @param {string} route @param {Query} [query] @returns {Promise<any[]>} */
export async function list(route, query = {}) {
  /** @type {any[]} */
  let all = [];
  await eachPage(route, query, (items) => {
    all = all.concat(items);
    return true;
  });
  return all;
}
