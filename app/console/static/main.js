// The shell: chooses the screen for the address, keeps its data current, and draws the page.

import { get, setToken, token } from "./api.js";
import { questionDialog, showDialogs, signInDialog } from "./dialogs.js";
import { draw, h } from "./dom.js";
import { button, empty, inputOf, link, notice, sign } from "./parts.js";
import { app, apps } from "./screens/apps.js";
import { blockers } from "./screens/blockers.js";
import { cleanups, reaper } from "./screens/cleanups.js";
import { history as historyScreen } from "./screens/history.js";
import { cleanup, restore } from "./screens/items.js";
import { nodes } from "./screens/nodes.js";
import { overview } from "./screens/overview.js";
import { drainPlan, maintenancePlan } from "./screens/plans.js";
import { ruleForm } from "./screens/rule-form.js";
import { drain, maintenance } from "./screens/take-out.js";
import { address, asFailure, changes, cluster, may, param, readAddress, segment, setParams, state } from "./state.js";

/** @typedef {import("./state.js").Screen<any>} Screen */

const REST_MS = 1000;
const TYPING_MS = 200;
const RIGHTS_HOLD_MS = 60_000;
const NAMESPACE = "caretaker-namespace";

/** @type {Record<string, [string, Screen]>} By the address's pattern, with the section that it belongs to. */
const SCREENS = {
  "": ["", overview],
  nodes: ["nodes", nodes],
  "plan/drain": ["nodes", drainPlan],
  "plan/maintenance": ["nodes", maintenancePlan],
  "drains/*": ["nodes", drain],
  "maintenances/*": ["nodes", maintenance],
  blockers: ["blockers", blockers],
  cleanups: ["cleanups", cleanups],
  "cleanups/new": ["cleanups", ruleForm],
  "cleanups/*": ["cleanups", cleanup],
  "reapers/*": ["cleanups", reaper],
  history: ["history", historyScreen],
  "restores/*": ["history", restore],
  apps: ["apps", apps],
  "apps/*/*": ["apps", app],
};
/** @type {Screen} */
const NOT_FOUND = {
  title: () => "Not found",
  load: async () => true,
  body: () => empty("There is no such screen", link("Go to the overview", [])),
};
/** @type {[string, string, string][]} The path, the name, and the outline of the icon. */
const SECTIONS = [
  ["", "Overview", "M2 10h4l2.5-6 3 12 2.5-6h4"],
  ["nodes", "Nodes", "M3 3h5.5v5.5H3zM11.5 3H17v5.5h-5.5zM3 11.5h5.5V17H3zM11.5 11.5H17V17h-5.5z"],
  ["blockers", "Blockers", "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM5 15 15 5"],
  ["cleanups", "Cleanups", "M3 6h14M8 6V3h4v3M5 6l1 11h8l1-11"],
  ["history", "History", "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 6v4.5l3 1.5"],
  ["apps", "Apps", "m10 2.5 7 3.75v7.5l-7 3.75-7-3.75v-7.5zM3 6.25l7 3.75 7-3.75M10 10v7.5"],
];

const shown = {
  place: "?",
  request: "",
  /** @type {unknown} */
  data: undefined,
  /** @type {import("./api.js").Failure | undefined} */
  failure: undefined,
  loadedAt: new Date(),
  isSlow: false,
};
const rights = { about: "", askedAt: 0 };
let round = 0;
let timer = 0;

/** @returns {[string, Screen]} */
function route() {
  const pattern = state.path.map((part, index) => (index ? "*" : part)).join("/");
  const name = [state.path.join("/"), pattern].find((each) => Object.hasOwn(SCREENS, each));
  return (name === undefined ? undefined : SCREENS[name]) ?? ["?", NOT_FOUND];
}

async function learnRights() {
  const about = `${token()} ${param("ns")}`;
  if (about === rights.about && Date.now() - rights.askedAt < RIGHTS_HOLD_MS) return;
  /** @type {Api["Caller"]} */
  const caller = await get("/v1/caller", { namespace: param("ns") }).catch(async (error) => {
    // Without a caller there would be no box in which to correct the namespace.
    if (error.status === 422) state.caller = await get("/v1/caller");
    throw error;
  });
  if (about !== `${token()} ${param("ns")}`) return;
  Object.assign(rights, { about, askedAt: Date.now() });
  Object.assign(state, { caller, signIn: undefined });
  if (Object.keys(caller.rights).length) return;
  // Someone with no cluster-wide right starts in the namespace that they last chose, or in their account's.
  const home =
    param("ns") || sessionStorage.getItem(NAMESPACE) || /^system:serviceaccount:(.*):/.exec(caller.name)?.[1];
  if (home) sessionStorage.setItem(NAMESPACE, home);
  if (home && !param("ns")) setParams({ ns: home }, { replace: true });
}

/** Asking again and again needs no catching up after a lost connection or a handover. */
async function load() {
  clearTimeout(timer);
  const mine = ++round;
  const began = performance.now();
  const slow = setTimeout(() => {
    shown.isSlow ||= mine === round;
    redraw();
  }, 4000);
  let result;
  try {
    await learnRights();
    if (mine !== round) return;
    result = { data: await route()[1].load(), failure: undefined, loadedAt: new Date() };
  } catch (error) {
    if (mine !== round) return;
    const failure = asFailure(error);
    if (failure.status === 401) rights.askedAt = 0;
    result = failure.passing || failure.status === 401 ? { failure } : { failure, data: undefined };
  } finally {
    clearTimeout(slow);
  }
  if (mine !== round) return;
  Object.assign(shown, result, { isSlow: false });
  state.current = !shown.failure;
  redraw();
  if (state.signIn === undefined) timer = setTimeout(() => document.hidden || load(), rest(performance.now() - began));
}

/** A costly answer is asked for less often, and a refusal seldom. @param {number} took */
function rest(took) {
  if (shown.failure) return shown.failure.passing ? REST_MS : 5 * REST_MS;
  const { restMs } = route()[1];
  if (restMs) return restMs;
  if (took > 500) return Math.min(3 * took, 10_000);
  // What a person has just started often ends within moments.
  return Date.now() - state.actedAt < 2 * REST_MS ? REST_MS / 5 : REST_MS;
}

function onAddress() {
  const [, screen] = route();
  const place = JSON.stringify([state.path, param("ns")]);
  const request = JSON.stringify(
    Object.entries(state.params).filter(([name, value]) => value && !screen.local?.includes(name)),
  );
  const moved = place !== shown.place;
  if (moved) {
    Object.assign(shown, { data: undefined, failure: undefined });
    Object.assign(state, { failure: undefined, question: undefined });
    scrollTo(0, 0);
  }
  if (moved || request !== shown.request) {
    Object.assign(shown, { place, request });
    state.current = false;
    round++;
    clearTimeout(timer);
    timer = setTimeout(load, moved ? 0 : TYPING_MS);
  }
  redraw();
}

function sidebar() {
  const [section] = route();
  const entry = (/** @type {[string, string, string]} */ [path, name, outline]) =>
    (!path || may("list", path) || (path === "cleanups" && may("list", "reapers"))) &&
    h(
      "a",
      { href: address(path ? [path] : []), "aria-current": path === section && "page" },
      h("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: outline })),
      name,
    );
  const onchange = (/** @type {Event} */ event) => setParams({ ns: inputOf(event).value.trim() });
  const namespace = { key: param("ns"), type: "text", placeholder: "All", spellcheck: "false", autocapitalize: "off" };
  return h(
    "aside",
    {},
    h(
      "div.brand",
      {},
      h("img", { src: "icon.svg", alt: "" }),
      h("div", {}, h("strong", {}, "Caretaker"), h("small", {}, cluster())),
    ),
    h("nav", { "aria-label": "Screens" }, state.caller && SECTIONS.map(entry)),
    state.caller &&
      h(
        "div.account",
        {},
        h(
          "label.field",
          {},
          h("span", {}, "Namespace"),
          h("input", { ...namespace, defaultValue: param("ns"), onchange }),
        ),
        h("div.who", {}, h("span", {}, state.caller.name), token() && button("Sign out", signOut, "plain")),
      ),
  );
}

function signOut() {
  sessionStorage.clear();
  location.reload();
}

function connection() {
  if (shown.failure?.passing) return h("span.badge.bad", { role: "status" }, sign("bad"), "not live");
  if (shown.isSlow) return h("span.badge.warn", { role: "status" }, sign("warn"), "waiting for Caretaker");
  return state.caller && !shown.failure && h("span.live", { role: "status" }, "Live");
}

/** @param {Screen} screen */
function content(screen) {
  const { data, failure } = shown;
  if (data !== undefined) return screen.body(data);
  if (!failure) return h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
  if (failure.passing || failure.status === 401) return null;
  const titles = /** @type {Record<number, string>} */ ({ 403: "You may not see this", 404: "Not found" });
  return h(
    "div.card",
    { role: "alert" },
    empty(titles[failure.status] ?? "This cannot be shown", failure.message, "warn"),
  );
}

function page() {
  const [, screen] = route();
  const { data, failure } = shown;
  const lost = failure?.status === 0 ? "The connection is lost." : failure?.message;
  const age = data === undefined ? "" : ` What you see is from ${shown.loadedAt.toLocaleTimeString()}.`;
  document.title = `${screen.title()} · ${cluster() || "Caretaker"}`;
  return h(
    "main",
    { key: segment(0) },
    h(
      "header.title",
      {},
      h("h1", {}, screen.title()),
      connection(),
      h("div.row", {}, data !== undefined && screen.actions?.(data)),
    ),
    failure?.passing && notice("bad", `${lost} The console keeps trying.${age}`),
    state.caller?.readOnly && notice("idle", "This Caretaker is read-only, so it changes nothing in the cluster."),
    !state.question &&
      state.failure &&
      h("div.toast", {}, notice("bad", state.failure.message, button("Dismiss", dismiss, "plain"))),
    h("div.stack", {}, state.caller && screen.controls?.(data)),
    h("div.stack", {}, content(screen)),
  );
}

function dismiss() {
  state.failure = undefined;
  redraw();
}

function redraw() {
  const root = /** @type {HTMLElement} */ (document.getElementById("page"));
  draw(root, h("div", {}, sidebar(), page(), questionDialog(), signInDialog()).children);
  showDialogs();
}

function onNavigation() {
  const given = /^#token=(.+)/.exec(location.hash)?.[1];
  if (given) {
    setToken(given);
    history.replaceState(null, "", "#/"); // so that the token is in no link that someone copies
    shown.place = "?";
  }
  readAddress();
  onAddress();
}

changes.addEventListener("redraw", redraw);
changes.addEventListener("reload", load);
changes.addEventListener("address", onAddress);
addEventListener("popstate", onNavigation);
document.addEventListener("visibilitychange", () => {
  state.current = false; // nothing is loaded while the tab is hidden
  redraw();
  if (!document.hidden) load();
});
onNavigation();
