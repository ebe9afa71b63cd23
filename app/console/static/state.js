// What the screens share: the address, the caller, and the action under way.
// Every filter and form lives in the address, so a reload, Back and a new token lose nothing.

import { Failure, queryText, start } from "./api.js";

/** @typedef {import("./dom.js").Child} Child */
/**
 * @template T
 * @typedef {object} Screen
 * @property {() => string} title
 * @property {() => Promise<T>} load Called again and again while the screen is shown.
 * @property {(data: T) => Child} body
 * @property {(data: T) => Child} [actions] Beside the title.
 * @property {(data: T | undefined) => Child} [controls] These stay while the data is missing or refused.
 * @property {number} [restMs] Between loads, if each is costly.
 * @property {string[]} [local] Parameters that `load` does not read.
 */
/** @typedef {{title: string, body: () => Child, button: () => string, run: () => Promise<unknown>}} Question */

export const state = {
  /** @type {string[]} */
  path: [],
  /** @type {Record<string, string>} */
  params: {},
  /** @type {Api["Caller"] | undefined} */
  caller: undefined,
  /** Whether what is shown was loaded for the present address. */
  current: false,
  busy: false,
  actedAt: 0,
  /** @type {Failure | undefined} Of the last action. */
  failure: undefined,
  /** @type {string | undefined} Why a token is asked for. */
  signIn: undefined,
  /** @type {Question | undefined} */
  question: undefined,
};

/** The shell listens for "redraw", "reload" and "address". */
export const changes = new EventTarget();
/** @param {"redraw" | "reload" | "address"} what */
export const announce = (what) => changes.dispatchEvent(new Event(what));

/** @param {string} name */
export const param = (name) => state.params[name] ?? "";
/** @param {string} name */
export const listParam = (name) => param(name).split(",").filter(Boolean);
/** @param {number} index */
export const segment = (index) => state.path[index] ?? "";

export function readAddress() {
  const [path = "", query = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  state.path = path.split("/").filter(Boolean).map(decoded);
  state.params = Object.fromEntries(new URLSearchParams(query));
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** A link to another screen, in the same namespace. @param {string[]} path @param {import("./api.js").Query} [params] */
export function address(path, params = {}) {
  return `#/${path.map(encodeURIComponent).join("/")}${queryText({ ns: param("ns"), ...params })}`;
}

/** @param {string[]} path @param {import("./api.js").Query} [params] */
export function go(path, params) {
  location.hash = address(path, params);
}

/**
 * Starts an operation and shows it, unless the person has gone to another screen before the answer.
 * @param {string} plural @param {string} target @param {unknown} [body]
 */
export async function startAndShow(plural, target, body) {
  const screen = () => location.hash.split("?")[0];
  const from = screen();
  const { id } = await start(target, body);
  if (screen() === from) go([plural, id]);
}

/**
 * @param {Record<string, string>} changed
 * @param {{replace?: boolean}} [options] Replace for what Back should skip, such as each keystroke.
 */
export function setParams(changed, { replace = false } = {}) {
  state.params = { ...state.params, cursor: "", ...changed };
  try {
    history[replace ? "replaceState" : "pushState"](null, "", address(state.path, state.params));
  } catch {
    // Safari limits how often the address may change. The next change brings it up to date.
  }
  announce("address");
}

/** @param {string} verb @param {string} resource */
export function mayEverywhere(verb, resource) {
  return state.caller?.rights[resource]?.includes(verb) ?? false;
}

/** Cluster-wide, or in the chosen namespace. @param {string} verb @param {string} resource */
export function may(verb, resource) {
  return mayEverywhere(verb, resource) || (state.caller?.namespaceRights[resource]?.includes(verb) ?? false);
}

/** A read-only service refuses whatever changes the cluster. @param {string} verb @param {string} resource */
export const mayChange = (verb, resource) => may(verb, resource) && !state.caller?.readOnly;

export const cluster = () => state.caller?.clusterName ?? "";

/** @param {unknown} error */
export function asFailure(error) {
  if (!(error instanceof Failure)) {
    reportError(error);
    return new Failure(400, `The console failed: ${error}`);
  }
  if (error.status === 401) state.signIn ||= error.message;
  return error;
}

/** Runs what a button does. A failure is shown, and changes nothing else. @param {() => Promise<unknown>} run */
export async function act(run) {
  if (state.busy) return;
  Object.assign(state, { busy: true, failure: undefined });
  announce("redraw");
  try {
    await run();
    state.question = undefined;
  } catch (error) {
    state.failure = asFailure(error);
  }
  Object.assign(state, { busy: false, actedAt: Date.now() });
  announce("redraw");
  announce("reload");
}

/** Asks before acting. @param {Question | undefined} question */
export function ask(question) {
  Object.assign(state, { question, failure: undefined });
  announce("redraw");
}
