// One cleanup or one restore, with its items. A preview has the button that carries it out.

import { Failure, get, path, queryText, start } from "../api.js";
import { h } from "../dom.js";
import { count, freed, number, words } from "../format.js";
import { action, badge, below, card, chips, empty, facts, link, pager, quiet, table, when } from "../parts.js";
import { cluster, go, may, mayChange, param, segment } from "../state.js";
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
    : empty("No objects", "Nothing matches.");
  return card("Objects", page.items.length ? [list(page.items), pager(page.next)] : none, outcomes);
}

/** Starts a preview of a restore, and shows it. @param {object} request @param {string | null} namespace */
export async function startRestore(request, namespace) {
  go(["restores", (await start(`/v1/restores${queryText({ namespace })}`, request)).id]);
}

/** @type {import("../state.js").Screen<WithItems<Api["Cleanup"], Api["CleanupItem"]>>} */
export const cleanup = {
  title: () => "Cleanup",
  load: () => withItems("cleanups"),
  actions({ operation }) {
    const { wouldDelete = 0, deleted = 0 } = operation.counts;
    const amount = operation.applicable || wouldDelete; // a preview by an older release has only its counts
    const apply = async () => go(["cleanups", (await start(path`/v1/cleanups/${operation.id}/apply`)).id]);
    const isApplicable = operation.dryRun && operation.state === "succeeded" && amount > 0;
    return [
      isApplicable &&
        mayChange("create", "cleanups") &&
        action(`Delete ${count(amount, "object")} on ${cluster()}`, apply, "danger"),
      deleted > 0 && may("list", "history") && link("See it in the history", ["history"], { operation: operation.id }),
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
    itemsCard(data, cleanupItems),
    ruleCard(data.operation.rule),
  ],
};

/** @type {import("../state.js").Screen<WithItems<Api["Restore"], Api["RestoreItem"]>>} */
export const restore = {
  title: () => "Restore",
  load: () => withItems("restores"),
  actions({ operation }) {
    const amount = operation.state === "succeeded" ? (operation.counts.wouldRestore ?? 0) : 0;
    const run = () => startRestore({ ...operation.request, dryRun: false }, operation.namespace);
    return [
      amount > 0 &&
        mayChange("create", "restores") &&
        action(`Restore ${count(amount, "object")} on ${cluster()}`, run, "primary"),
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
