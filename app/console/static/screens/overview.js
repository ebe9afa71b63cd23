// Is anything stuck?

import { Failure, get, getAll } from "../api.js";
import { h } from "../dom.js";
import { count, some } from "../format.js";
import { badge, card, empty, link, list, toneOf } from "../parts.js";
import { may, param } from "../state.js";
import { condition, isUnfinished, linkTo, workTable } from "./operations.js";

/** @typedef {import("./operations.js").Work} Work */
/** @typedef {{word: string, subject: import("../dom.js").Child, why: string | null | undefined, isUnread?: boolean}} Concern */
/** @typedef {{work: Work[], concerns: Concern[], sources: number}} Data */

const PLURALS = /** @type {const} */ (["drains", "maintenances", "cleanups", "restores"]);
const WORST_FIRST = ["stale", "blocked", "halted", "unknown", "failed", "paused", "waiting"];
const FAILURE_MATTERS_MS = 3_600_000;

/** @param {import("./operations.js").Plural} plural @returns {Promise<Partial<Data>>} */
async function operations(plural) {
  const scope = plural === "cleanups" || plural === "restores" ? { namespace: param("ns") } : {};
  const [unfinished, latest] = await Promise.all([
    getAll(`/v1/${plural}`, { ...scope, unfinished: true }),
    get(`/v1/${plural}`, { ...scope, limit: 8 }),
  ]);
  const byId = new Map([...unfinished, ...latest.items].map((operation) => [operation.id, { plural, operation }]));
  const work = [...byId.values()];
  return { work, concerns: work.flatMap(concernsOf) };
}

/** @param {Work} work @returns {Concern[]} */
function concernsOf(work) {
  const { operation } = work;
  const [word, subject] = [condition(operation), linkTo(work)];
  if (word === "blocked" && "blockers" in operation) {
    return [{ word, subject, why: operation.blockers.find((each) => !each.waitingHelps)?.message }];
  }
  if (word === "failed" && !("dryRun" in operation && operation.dryRun)) {
    const isRecent = Date.now() - Date.parse(operation.finishedAt ?? "") < FAILURE_MATTERS_MS;
    return isRecent ? [{ word, subject, why: operation.error?.detail }] : [];
  }
  if (!("releases" in operation) || !isUnfinished(operation)) return [];
  const failed = operation.nodes.find((node) => node.state === "failed");
  const held = operation.nodes.filter((node) => node.state === "acting" && operation.request.action === "manual");
  if (failed) return [{ word: "failed", subject, why: `${failed.name}: ${failed.message}` }];
  if (held.length)
    return [{ word: "waiting", subject, why: `Someone must release ${some(held.map((node) => node.name))}.` }];
  return word === "paused" ? [{ word, subject, why: operation.waitingFor }] : [];
}

/** @returns {Promise<Partial<Data>>} */
async function reapers() {
  /** @type {Api["Reaper"][]} */
  const all = await getAll("/v1/reapers", { namespace: param("ns") });
  const concern = (/** @type {Api["Reaper"]} */ each) => ({
    word: each.halted ? "halted" : "paused",
    subject: may("get", "reapers") ? link(`Reaper ${each.name}`, ["reapers", each.name]) : `Reaper ${each.name}`,
    why: each.haltReason ?? `${each.pausedBy} paused it.`,
  });
  return { concerns: all.filter((each) => each.halted || each.paused).map(concern) };
}

/** @returns {Promise<Partial<Data>>} */
async function triggers() {
  /** @type {Api["Trigger"][]} */
  const all = await getAll("/v1/triggers");
  const halted = all.filter((each) => each.halted);
  return {
    concerns: halted.map((each) => ({ word: "halted", subject: `Trigger ${each.name}`, why: each.haltReason })),
  };
}

/** @returns {Promise<Partial<Data>>} */
async function service() {
  /** @type {Api["ServiceStatus"]} */
  const status = await get("/v1/status");
  const stale = status.caches.filter((each) => !each.fresh);
  const subject = `The cache of ${some(stale.map((each) => each.kind))}`;
  const unreadable = status.unreadable.length && `${count(status.unreadable.length, "object")} cannot be read`;
  return {
    concerns: [
      ...(stale.length
        ? [{ word: "stale", subject, why: `Nothing is decided from it while ${stale[0]?.reason}.` }]
        : []),
      ...(unreadable ? [{ word: "unknown", subject: unreadable, why: status.unreadable[0] }] : []),
      ...status.disabledFeatures.map((each) => ({ word: "off", subject: each.name, why: each.reason })),
    ],
  };
}

/** A source that fails is a concern itself, and must not hide the others. @param {string} name @param {() => Promise<Partial<Data>>} read */
async function orConcern(name, read) {
  try {
    return await read();
  } catch (error) {
    if (!(error instanceof Failure) || error.status === 0 || error.status === 401) throw error;
    // 409 means that the feature is off, which the service's status says.
    return {
      concerns:
        error.status === 409
          ? []
          : [{ word: "unknown", subject: `The list of ${name}`, why: error.message, isUnread: true }],
    };
  }
}

/** @param {Concern[]} concerns */
function concernList(concerns) {
  const line = (/** @type {Concern} */ { word, subject, why }) =>
    h(
      "li",
      {},
      h("div.row", {}, badge(word, word === "waiting" ? "warn" : toneOf(word)), h("strong", {}, subject)),
      h("p", {}, why),
    );
  return list(concerns, line);
}

/** @type {import("../state.js").Screen<Data>} */
export const overview = {
  title: () => "Overview",
  async load() {
    const parts = await Promise.all([
      ...PLURALS.filter((plural) => may("list", plural)).map((plural) => orConcern(plural, () => operations(plural))),
      ...(may("list", "reapers") ? [orConcern("reapers", reapers)] : []),
      ...(may("list", "triggers") ? [orConcern("triggers", triggers)] : []),
      ...(may("get", "status") ? [orConcern("caches", service)] : []),
    ]);
    const work = parts.flatMap((part) => part.work ?? []);
    return {
      work: work.sort((a, b) => Date.parse(b.operation.createdAt) - Date.parse(a.operation.createdAt)),
      concerns: parts.flatMap((part) => part.concerns ?? []),
      sources: parts.length,
    };
  },
  body({ work, concerns, sources }) {
    if (!sources) {
      const where = param("ns") ? `in ${param("ns")}` : "across the cluster";
      return h(
        "div.card",
        {},
        empty(`You may see no work ${where}`, "If your rights are in one namespace, type it into the Namespace box."),
      );
    }
    const worst = WORST_FIRST.flatMap((word) => concerns.filter((each) => each.word === word));
    const off = concerns.filter((each) => each.word === "off");
    const running = work.filter((each) => isUnfinished(each.operation));
    const ended = work.filter((each) => !isUnfinished(each.operation)).slice(0, 8);
    return [
      worst.length
        ? card("Needs attention", concernList(worst))
        : h(
            "div.card",
            {},
            empty(
              "Nothing is stuck",
              may("list", "drains") && may("get", "status")
                ? "Blocked drains, halted reapers and stale caches would be listed here."
                : "This covers only the work that your rights let you see.",
              "good",
            ),
          ),
      card(
        "Running",
        running.length
          ? workTable(running)
          : concerns.some((each) => each.isUnread)
            ? empty("Not known", "Some lists could not be read.", "warn")
            : empty("Nothing is running", "Work appears here as soon as it is accepted."),
      ),
      ended.length > 0 && card("Ended recently", workTable(ended)),
      off.length > 0 &&
        h("details.card", {}, h("summary", {}, `${count(off.length, "feature")} turned off`), concernList(off)),
    ];
  },
};
