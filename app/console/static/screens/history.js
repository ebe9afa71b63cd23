// What went, who asked, and how much did it free?

import { get, getAll } from "../api.js";
import { h } from "../dom.js";
import { bytes, cores, count, freed, grouped, number } from "../format.js";
import {
  action,
  badge,
  below,
  card,
  empty,
  figures,
  link,
  pager,
  quiet,
  selectField,
  table,
  textField,
  warnings,
  when,
} from "../parts.js";
import { may, mayEverywhere, param } from "../state.js";
import { objectName, startRestore } from "./items.js";

/** @typedef {Api["HistoryEntry"]} Entry */
/** @typedef {Api["HistoryTotal"]} Total */

const DAY_MS = 86_400_000;
const FILTERS = { name: "Name", kind: "Kind", node: "Node", reaper: "Reaper", operation: "Operation" };

/** The days in view, oldest first. Totals count them in UTC. */
function days() {
  const length = Math.min(Math.max(Number.parseInt(param("days"), 10) || 30, 1), 366);
  return Array.from({ length }, (_, index) =>
    new Date(Date.now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
}

/** @param {Total[]} totals @param {(total: Total) => number} amount */
const sum = (totals, amount) => totals.reduce((all, each) => all + amount(each), 0);

/** @param {Total[]} totals */
function chart(totals) {
  const byDay = new Map(grouped(totals, (each) => each.day));
  const bars = days().map((day) => ({ day, amount: sum(byDay.get(day) ?? [], (each) => each.deleted + each.drained) }));
  const most = Math.max(1, ...bars.map((each) => each.amount));
  const bar = (/** @type {{day: string, amount: number}} */ { day, amount }) => {
    const title = `${day}: ${count(amount, "removal")}`;
    return h(
      "li",
      { title, "aria-label": title, vars: { share: amount / most } },
      amount === most && h("span", {}, number(amount)),
      h("i"),
    );
  };
  return h(
    "div.chart",
    {},
    h("ol", {}, bars.map(bar)),
    h("div.axis", {}, h("span", {}, bars[0]?.day), h("span", {}, "today (UTC)")),
  );
}

/** @param {object} request */
const preview = (request) => () => startRestore(request, mayEverywhere("create", "restores") ? null : param("ns"));

/** @param {Entry} entry */
function undo(entry) {
  if (!entry.restorable)
    return h("span.quiet", { title: entry.whyNotRestorable }, entry.action === "drain" ? "" : "Not restorable");
  return [
    may("create", "restores")
      ? h("div", { key: entry.id }, action("Preview restore", preview({ entries: [entry.id] })))
      : badge("restorable", "good"),
    below("ends ", when(entry.undoUntil)),
  ];
}

/** @param {Entry} entry */
function askedBy({ reaper, operation, requestedBy }) {
  return [
    reaper ? link(`reaper ${reaper}`, ["history"], { reaper }) : requestedBy,
    below(operation && link(operation, ["history"], { operation })),
  ];
}

/** @type {import("../state.js").Screen<{page: Api["HistoryPage"], totals: Total[]}>} */
export const history = {
  title: () => "History",
  restMs: 10_000, // each load lists the store, and entries are stored about this often
  async load() {
    const typed = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, param(name).trim()]));
    const filter = { ...typed, namespace: param("ns"), since: `${days()[0]}T00:00:00Z` };
    const [page, totals] = await Promise.all([
      get("/v1/history", { ...filter, limit: 50, cursor: param("cursor") }),
      getAll("/v1/history/totals", filter),
    ]);
    return { page, totals };
  },
  controls: () =>
    h(
      "div.filters",
      {},
      Object.entries(FILTERS).map(([name, label]) => textField(label, name)),
      selectField("Period", "days", [
        ["30", "30 days"],
        ["1", "Today"],
        ["7", "7 days"],
        ["90", "90 days"],
      ]),
    ),
  actions: ({ page }) =>
    param("operation") &&
    page.items.some((entry) => entry.restorable) &&
    may("create", "restores") &&
    action("Preview a restore of this operation", preview({ operation: param("operation").trim() }), "primary"),
  body({ page, totals }) {
    const none = page.warnings.length
      ? empty("Nothing was found", "The history may not be whole. See above.", "warn")
      : empty("Nothing was removed", "No deletion or drain matches in this period.");
    if (!page.items.length) return [warnings(page.warnings), h("div.card", {}, none)];
    return [
      warnings(page.warnings),
      figures([
        ["Deleted", number(sum(totals, (each) => each.deleted))],
        ["Nodes drained", number(sum(totals, (each) => each.drained))],
        ["CPU freed", cores(sum(totals, (each) => each.freed.cpu ?? 0))],
        ["Memory freed", bytes(sum(totals, (each) => each.freed.memory ?? 0))],
        ["Storage freed", bytes(sum(totals, (each) => each.freed.storage ?? 0))],
      ]),
      card("Removals by day", chart(totals)),
      card("Newest first", [
        table(page.items, {
          What: objectName,
          When: (entry) => when(entry.time),
          Why: (entry) => [
            entry.action === "drain" ? entry.reason || "Drained" : [entry.reason, " ", quiet(entry.rule)],
            below(freed(entry.freed) && `Freed ${freed(entry.freed)}`),
          ],
          "Asked by": askedBy,
          Undo: undo,
        }),
        pager(page.next),
      ]),
    ];
  },
};
