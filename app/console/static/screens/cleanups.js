// Reapers and cleanups: what would go, when and why?

import { get, getAll, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, duration, number, words } from "../format.js";
import {
  action,
  asking,
  badge,
  below,
  button,
  card,
  empty,
  facts,
  link,
  notice,
  pager,
  table,
  warnings,
  when,
} from "../parts.js";
import { cluster, go, may, mayChange, param, segment, startAndShow } from "../state.js";
import { cleanupItems, ruleCard } from "./items.js";
import { workTable } from "./operations.js";

/** @typedef {Api["Reaper"]} Reaper */

/** @param {Reaper} each */
const conditionOf = (each) => (each.halted ? "halted" : each.paused ? "paused" : each.armed ? "armed" : "reports only");

/** @param {Reaper} each */
const found = (each) =>
  Object.entries(each.counts)
    .map(([outcome, amount]) => `${number(amount)} ${words(outcome)}`)
    .join(", ") || (each.lastSuccessAt && !each.halted ? "nothing" : "not known");

/** @param {Reaper} each */
function pauseButton(each) {
  const due = each.candidates.filter((item) => item.outcome === "wouldDelete");
  const amount = each.armed ? (each.counts.wouldDelete ?? 0) : 0;
  const question = {
    title: `Resume ${each.name}?`,
    body: () => [
      h(
        "p",
        {},
        each.armed
          ? `Its last pass found ${count(amount, "object")} due. It also deletes whatever becomes due later.`
          : "It is not armed, so it only reports.",
      ),
      amount > 0 && cleanupItems(due, 10),
    ],
    button: () => (amount ? `Resume, and delete ${count(amount, "object")} on ${cluster()}` : `Resume on ${cluster()}`),
    run: () => post(path`/v1/reapers/${each.name}/resume`),
  };
  if (each.paused) return mayChange("update", "reapers") && asking("Resume", question, "primary");
  return may("update", "reapers") && action("Pause", () => post(path`/v1/reapers/${each.name}/pause`));
}

/** @type {import("../state.js").Screen<{reapers?: Reaper[], page?: Api["CleanupPage"]}>} */
export const cleanups = {
  title: () => "Cleanups and reapers",
  async load() {
    const namespace = param("ns");
    const [reapers, page] = await Promise.all([
      may("list", "reapers") ? getAll("/v1/reapers", { namespace }) : undefined,
      may("list", "cleanups") || !may("list", "reapers")
        ? get("/v1/cleanups", { namespace, limit: 25, cursor: param("cursor") })
        : undefined,
    ]);
    return { reapers, page };
  },
  actions: () =>
    may("create", "cleanups") &&
    button("Write a rule", () => go(["cleanups", "new"], { namespaces: param("ns") }), "primary"),
  body: ({ reapers, page }) => [
    reapers &&
      card(
        "Reapers",
        reapers.length
          ? table(reapers, {
              Reaper: (each) => [
                may("get", "reapers") ? link(each.name, ["reapers", each.name]) : each.name,
                below(each.rule.type),
              ],
              State: (each) => [badge(conditionOf(each)), below(each.haltReason)],
              Found: (each) => found(each),
              Deleted: (each) => number(each.totals.deleted),
              "Last pass": (each) => when(each.lastPassAt),
            })
          : empty(
              "There are no reapers",
              "A reaper keeps a rule running. Add one to the configuration, or apply a ReaperPolicy.",
            ),
      ),
    page &&
      card(
        "Cleanups",
        page.items.length
          ? [workTable(page.items.map((operation) => ({ plural: "cleanups", operation }))), pager(page.next)]
          : empty("There are no cleanups", "A cleanup runs a rule once, and starts with a preview."),
      ),
  ],
};

/** @type {import("../state.js").Screen<Reaper>} */
export const reaper = {
  title: () => "Reaper",
  load: () => get(path`/v1/reapers/${segment(1)}`),
  actions: (each) => [
    pauseButton(each),
    may("create", "cleanups") &&
      action("Preview a run", () => startAndShow("cleanups", "/v1/cleanups", { reaper: each.name })),
  ],
  body: (each) => [
    h(
      "section.card.summary",
      {},
      h("div.row", {}, h("h2", {}, each.name), badge(conditionOf(each))),
      facts([
        ["Found", found(each)],
        [
          "Deleted",
          may("list", "history")
            ? link(number(each.totals.deleted), ["history"], { reaper: each.name })
            : each.totals.deleted,
        ],
        ["Failed", each.totals.failed],
        ["Last pass", when(each.lastPassAt)],
        ["At least every", duration(each.every)],
        ["Paused by", each.pausedBy],
        ["Comes from", each.policy ? `${each.policy.kind} ${each.policy.name}` : "the configuration"],
      ]),
    ),
    each.haltReason && notice("bad", each.haltReason),
    warnings(each.warnings),
    card(
      "First candidates",
      each.candidates.length
        ? cleanupItems(each.candidates)
        : empty(
            "No candidates",
            found(each) === "nothing"
              ? "Its last pass found none."
              : "Its last pass listed none, or it has not made one yet.",
          ),
    ),
    ruleCard(each.rule),
  ],
};
