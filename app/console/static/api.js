// Requests to the public API, with the token that this tab was given.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const TOKEN = "caretaker-token";
const PATIENCE_MS = 20_000;
/** @type {Map<string, string>} */
const unansweredKeys = new Map();

export class Failure extends Error {
  /** @param {number} status 0 if no answer came. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const token = () => sessionStorage.getItem(TOKEN);

/** @param {string | null} value */
export function setToken(value) {
  if (value) sessionStorage.setItem(TOKEN, value);
  else sessionStorage.removeItem(TOKEN);
}

/** @param {Query} query */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value !== "" && value !== null && value !== undefined);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}` : "";
}

/**
 * A template tag. A name in a pasted link must not be able to steer a request to another route.
 * @param {TemplateStringsArray} fixed @param {...string} names
 */
export function path(fixed, ...names) {
  return String.raw(fixed, ...names.map((name) => (/^\.*$/.test(name) ? "-" : encodeURIComponent(name))));
}

/** @param {string} method @param {string} target @param {unknown} [body] @param {string} [key] */
async function send(method, target, body, key) {
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (key) headers.set("Idempotency-Key", key);
  let response, text;
  try {
    if (token()) headers.set("Authorization", `Bearer ${token()}`);
  } catch {
    throw new Failure(401, "The token holds characters that no token has.");
  }
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    // Relative, so that the console also works below a prefix.
    response = await fetch(`..${target}`, { method, headers, signal, body: body ? JSON.stringify(body) : null });
    text = await response.text();
  } catch {
    throw new Failure(0, "Caretaker does not answer.");
  }
  let answer;
  try {
    answer = JSON.parse(text);
  } catch {
    throw new Failure(response.ok ? 0 : response.status, `The answer (${response.status}) was not Caretaker's.`);
  }
  if (!response.ok) throw new Failure(response.status, answer?.detail || answer?.title || response.statusText);
  return answer;
}

/** @param {string} target @param {Query} [query] @returns {Promise<any>} */
export const get = (target, query = {}) => send("GET", target + queryText(query));

/** @param {string} target @param {unknown} [body] @returns {Promise<any>} */
export const post = (target, body) => send("POST", target, body);

/** Every page of a list. @param {string} target @param {Query} [query] @returns {Promise<any[]>} */
export async function getAll(target, query = {}) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(target, { ...query, limit: 10_000, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/**
 * Starts an operation. After a lost answer, pressing the button again joins the first one.
 * @param {string} target @param {unknown} [body] @returns {Promise<{id: string}>}
 */
export async function start(target, body) {
  const request = JSON.stringify([target, body]);
  const key = unansweredKeys.get(request) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  unansweredKeys.set(request, key);
  const operation = await send("POST", target, body, key);
  unansweredKeys.delete(request);
  return operation;
}
