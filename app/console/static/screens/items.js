// One cleanup or one restore, with its items. A preview has the button that carries it out.

import { Failure, get, path, queryText } from "../api.js";
import { h } from "../dom.js";
import { count, freed, number, words } from "../format.js";
import { action, badge, below, card, chips, empty, facts, link, notice, pager, quiet, table, when } from "../parts.js";
import { cluster, may, mayChange, param, segment, startAndShow } from "../state.js";
import { cancelButton, isUnfinished, summary } from "./operations.js";

/** @template O, I @typedef {{operation: O, page: {items: I[], next: string | null} | string}} WithItems */

/** @param {"cleanups" | "restores"} plural */
async function withItems(plural) {
  const target = path`/v1/${plural}/${segment(1)}`;
  const operation = await get(target);
  const query = { limit: 200, outcome: param("outcome"), cursor: param("cursor") };
  const page = await get(`${target}/items`, query).catch((error) => {
    if (error instanceof Failure && error.status === 410) return error.message; // the items have expired
    throw error;
  });
  return { operation, page };
}

/** @param {{kind: string, namespace: string | null, name: string | null}} item */
export const objectName = (item) => [
  h("strong", {}, item.name ?? "(hidden)"),
  below(item.kind, item.namespace && ` in ${item.namespace}`),
];

/** @param {Api["CleanupItem"][]} items */
export function cleanupItems(items, most = 200) {
  return table(
    items,
    {
      Object: objectName,
      Outcome: (item) => [badge(item.outcome), below(item.dueAt && ["due ", when(item.dueAt)])],
      Why: (item) => [item.message || item.reason, below(freed(item.freed) && `Frees ${freed(item.freed)}`)],
    },
    most,
  );
}

/** @param {object} rule */
export function ruleCard(rule) {
  const text = (/** @type {unknown} */ value) => (typeof value === "object" ? JSON.stringify(value) : `${value}`);
  const given = Object.entries(rule).filter(([, value]) => value !== null);
  return h(
    "details.card",
    {},
    h("summary", {}, "The rule"),
    facts(given.map(([name, value]) => [name, h("code", {}, text(value))])),
  );
}

/**
 * @template I
 * @param {WithItems<Api["Cleanup"] | Api["Restore"], I>} data @param {(items: I[]) => import("../dom.js").Child} list
 */
function itemsCard({ operation, page }, list) {
  const outcomes = chips(
    "outcome",
    Object.entries(operation.counts).map(([name, amount]) => [name, [words(name), " ", quiet(number(amount))]]),
  );
  if (typeof page === "string") return card("Objects", empty("The list is gone", page), outcomes);
  const none = isUnfinished(operation)
    ? empty("Looking", "The objects appear when the search is done.", "busy")
    : empty(
        "No objects",
        operation.state === "succeeded" ? "Nothing matches." : "It ended early, so this list may not be whole.",
      );
  return card("Objects", page.items.length ? [list(page.items), pager(page.next)] : none, outcomes);
}

/** Starts a preview of a restore, and shows it. @param {object} request @param {string | null} namespace */
export async function startRestore(request, namespace) {
  await startAndShow("restores", `/v1/restores${queryText({ namespace })}`, request);
}

/** How many objects applying it would delete. @param {WithItems<Api["Cleanup"], unknown>} data */
function deletable({ operation, page }) {
  if (!operation.dryRun || operation.state !== "succeeded" || typeof page === "string") return 0;
  return operation.applicable || (operation.counts.wouldDelete ?? 0); // an older release's preview has only counts
}

/** Explains a count on the button that is above the list's "would delete". @param {WithItems<Api["Cleanup"], unknown>} data */
function waitNotice(data) {
  const waiting = deletable(data) - (data.operation.counts.wouldDelete ?? 0);
  const text = `Applying this preview also deletes ${count(waiting, "pending object")} that the rule first waits for.`;
  return waiting > 0 && notice("warn", text);
}

/** @type {import("../state.js").Screen<WithItems<Api["Cleanup"], Api["CleanupItem"]>>} */
export const cleanup = {
  title: () => "Cleanup",
  load: () => withItems("cleanups"),
  actions(data) {
    const { operation } = data;
    const amount = deletable(data);
    const apply = () => startAndShow("cleanups", path`/v1/cleanups/${operation.id}/apply`);
    return [
      amount > 0 &&
        mayChange("create", "cleanups") &&
        action(`Delete ${count(amount, "object")} on ${cluster()}`, apply, "danger commits"),
      (operation.counts.deleted ?? 0) > 0 &&
        may("list", "history") &&
        link("See it in the history", ["history"], { operation: operation.id }),
      cancelButton(
        { plural: "cleanups", operation },
        "It deletes nothing more. What is deleted already stays deleted.",
      ),
    ];
  },
  body: (data) => [
    summary({ plural: "cleanups", operation: data.operation }, [
      ["Reaper", data.operation.request.reaper],
      ["Applies", data.operation.preview && link("this preview", ["cleanups", data.operation.preview])],
      ["Left for another cleanup", data.operation.remaining || null],
    ]),
    waitNotice(data),
    itemsCard(data, cleanupItems),
    ruleCard(data.operation.rule),
  ],
};

/** @type {import("../state.js").Screen<WithItems<Api["Restore"], Api["RestoreItem"]>>} */
export const restore = {
  title: () => "Restore",
  load: () => withItems("restores"),
  actions({ operation, page }) {
    const { request, createdAt } = operation;
    const isWhole = operation.state === "succeeded" && typeof page !== "string";
    const amount = isWhole ? (operation.counts.wouldRestore ?? 0) : 0;
    // What the reaper or the cleanup has deleted since the preview is not what the person agreed to.
    const endsEarlier = request.until && Date.parse(request.until) < Date.parse(createdAt);
    const until = request.entries || endsEarlier ? request.until : createdAt;
    const run = () => startRestore({ ...request, until, dryRun: false }, operation.namespace);
    return [
      amount > 0 &&
        mayChange("create", "restores") &&
        action(`Restore ${count(amount, "object")} on ${cluster()}`, run, "primary commits"),
      cancelButton({ plural: "restores", operation }, "It creates nothing more. What is restored already stays."),
    ];
  },
  body: (data) => [
    summary({ plural: "restores", operation: data.operation }, [["Namespace", data.operation.namespace]]),
    itemsCard(data, (items) =>
      table(items, { Object: objectName, Outcome: (item) => badge(item.outcome), Notes: (item) => item.message }),
    ),
  ],
};
