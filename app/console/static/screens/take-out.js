// One drain or one maintenance: how far it is, and what holds it.

import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, duration, some } from "../format.js";
import { action, asking, badge, below, blockerGroups, card, link, progress, table, toneOf } from "../parts.js";
import { cluster, may, mayChange, segment } from "../state.js";
import { cancelButton, isUnfinished, summary } from "./operations.js";

/** @typedef {Api["NodeProgress"] | Api["MaintenanceNode"]} Node */

const MOST_DRAINS_READ = 10;
const WAITING_LAST = ["queued", "succeeded", "skipped"];

/**
 * @template {Node} N
 * @param {{startedAt: string | null, finishedAt: string | null, nodes: N[]}} operation
 * @param {Record<string, (node: N) => import("../dom.js").Child>} columns
 */
function timeline({ startedAt, finishedAt, nodes }, columns) {
  const end = finishedAt ? Date.parse(finishedAt) : Date.now();
  const begin = startedAt ? Date.parse(startedAt) : end;
  const share = (/** @type {number} */ time) => Math.min(Math.max((time - begin) / Math.max(end - begin, 1), 0), 1);
  const bar = (/** @type {N} */ node) => {
    const hasEnded = node.state === "succeeded" || node.state === "failed";
    // A very large drain does not note when each turn ended.
    if (!node.startedAt || (hasEnded && !node.finishedAt && nodes.length > 1)) return h("span.span");
    const [from, to] = [Date.parse(node.startedAt), node.finishedAt ? Date.parse(node.finishedAt) : end];
    const text = `from ${new Date(from).toLocaleTimeString()}, for ${duration(Math.max(to - from, 0) / 1000)}`;
    return [
      h("span.span", {}, h(`i.${toneOf(node.state)}`, { vars: { from: share(from), to: share(to) } })),
      below(text),
    ];
  };
  // In a long list, the nodes that are out come first, so that they are never among those cut off.
  const rank = (/** @type {N} */ node) => (nodes.length > 30 ? WAITING_LAST.indexOf(node.state) : 0);
  const rows = [...nodes].sort((a, b) => rank(a) - rank(b));
  return card(
    "Nodes",
    table(rows, {
      Node: (node) => h("strong", {}, node.name),
      State: (node) => badge(node.state),
      Timeline: bar,
      ...columns,
    }),
  );
}

/** @param {Api["Drain"][]} drains */
function holdUps(drains) {
  const blockers = drains.flatMap((each) => each.blockers);
  const omitted = drains.reduce((sum, each) => sum + each.blockersOmitted, 0);
  const title = drains.some(isUnfinished) ? "What holds it" : "What held it";
  return (
    blockers.length > 0 &&
    card(title, blockerGroups(blockers), omitted > 0 && `${count(omitted, "more pod")} not listed`)
  );
}

/** @type {import("../state.js").Screen<Api["Drain"]>} */
export const drain = {
  title: () => "Drain",
  load: () => get(path`/v1/drains/${segment(1)}`),
  actions: (operation) =>
    cancelButton(
      { plural: "drains", operation },
      "Its cordons, taints and surges are undone. Pods that have left do not come back.",
    ),
  body: (operation) => [
    summary({ plural: "drains", operation }, [
      ["Reason", operation.request.reason],
      ["Part of", operation.maintenance && link(operation.maintenance, ["maintenances", operation.maintenance])],
      ["Surging", some(operation.surges.map((each) => `${each.namespace}/${each.name}`))],
      ["Deleted at the deadline", some(operation.deletedAtDeadline)],
    ]),
    holdUps([operation]),
    timeline(operation, { Pods: (node) => progress(node.progress, toneOf(node.state)) }),
  ],
};

/** @param {Api["Maintenance"]} operation */
function pauseButton(operation) {
  const queued = operation.nodes.filter((node) => node.state === "queued").map((node) => node.name);
  const question = {
    title: "Resume this maintenance?",
    body: () =>
      h(
        "p",
        {},
        queued.length ? `These nodes are still to be drained: ${some(queued, 10)}.` : "No node is left to drain.",
      ),
    button: () => `Take out ${count(queued.length, "node")} on ${cluster()}`,
    run: () => post(path`/v1/maintenances/${operation.id}/resume`),
  };
  if (!isUnfinished(operation) || !mayChange("update", "maintenances")) return null;
  if (operation.applied && operation.request.paused) return null; // only its manifest can resume it
  if (operation.pausedBy || operation.request.paused) return asking("Resume", question, "primary");
  return action("Pause", () => post(path`/v1/maintenances/${operation.id}/pause`));
}

/** @param {Api["Maintenance"]} operation @param {Api["MaintenanceNode"]} node */
function releaseButtons(operation, node) {
  // It asks by name, since the rows move as nodes finish, and a release lets the next node be drained.
  const release = (/** @type {boolean} */ failed) => ({
    title: failed ? `Mark ${node.name} as failed?` : `Release ${node.name}?`,
    body: () =>
      h(
        "p",
        {},
        failed
          ? "It stays cordoned, and counts towards the maintenance's maxFailures."
          : "The work on it is over, so the maintenance can put it back and drain the next node.",
      ),
    button: () => `${failed ? "Fail" : "Release"} ${node.name} on ${cluster()}`,
    run: () => post(path`/v1/maintenances/${operation.id}/nodes/${node.name}/release`, { failed }),
  });
  const isHeld = node.state === "acting" && operation.request.action === "manual" && isUnfinished(operation);
  return (
    isHeld &&
    mayChange("update", "maintenances") &&
    h(
      "div.row",
      { key: node.name },
      asking("Release", release(false), "primary"),
      asking("Mark as failed", release(true)),
    )
  );
}

/** @type {import("../state.js").Screen<{operation: Api["Maintenance"], drains: Api["Drain"][]}>} */
export const maintenance = {
  title: () => "Maintenance",
  async load() {
    /** @type {Api["Maintenance"]} */
    const operation = await get(path`/v1/maintenances/${segment(1)}`);
    const ids = operation.nodes.flatMap((node) =>
      node.state === "draining" && node.drain && may("get", "drains") ? [node.drain] : [],
    );
    // A drain's id is noted just before the drain is stored, so it may not be found yet.
    const drains = await Promise.allSettled(ids.slice(0, MOST_DRAINS_READ).map((id) => get(path`/v1/drains/${id}`)));
    return { operation, drains: drains.flatMap((each) => (each.status === "fulfilled" ? [each.value] : [])) };
  },
  actions: ({ operation }) => [
    pauseButton(operation),
    cancelButton(
      { plural: "maintenances", operation },
      "No further node is taken out, and drains in progress are undone.",
    ),
  ],
  body: ({ operation, drains }) => [
    summary({ plural: "maintenances", operation }, [
      ["Action", operation.request.action],
      ["Out at once", operation.request.maxUnavailable],
      ["Reason", operation.request.drain?.reason],
      ["Trigger", operation.trigger],
      ["Paused by", operation.pausedBy],
    ]),
    holdUps(drains),
    timeline(operation, {
      Notes: (node) => [
        node.message,
        below(node.drain && may("get", "drains") && link("Its drain", ["drains", node.drain])),
        releaseButtons(operation, node),
      ],
    }),
  ],
};
