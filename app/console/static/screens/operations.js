// What drains, maintenances, cleanups and restores have in common.

import { path, post } from "../api.js";
import { h } from "../dom.js";
import { capital, count, duration, some } from "../format.js";
import { asking, badge, below, facts, link, notice, progress, table, toneOf, warnings, when } from "../parts.js";
import { may } from "../state.js";

/** @typedef {"drains" | "maintenances" | "cleanups" | "restores"} Plural */
/** @typedef {Api["Drain"] | Api["Maintenance"] | Api["Cleanup"] | Api["Restore"]} Operation */
/** @typedef {{plural: Plural, operation: Operation}} Work */

/** @param {Operation} operation */
export const isUnfinished = (operation) => operation.state === "queued" || operation.state === "running";

/** @param {Work} work */
export function describe({ plural, operation }) {
  if ("nodes" in operation) {
    const names = operation.nodes.map((node) => node.name);
    return `${capital(plural.slice(0, -1))} of ${names.length === 1 || names.length === 2 ? some(names) : count(names.length, "node")}`;
  }
  const isPreview = "dryRun" in operation && operation.dryRun;
  if ("rule" in operation) return `${isPreview ? "Preview of" : "Cleanup by"} ${operation.rule.type}`;
  return isPreview ? "Preview of a restore" : "Restore";
}

/** @param {Work} work */
export const linkTo = (work) =>
  may("get", work.plural) ? link(describe(work), [work.plural, work.operation.id]) : describe(work);

/** Its state, or the more telling word for one that cannot go on. @param {Operation} operation */
export function condition(operation) {
  if (!isUnfinished(operation)) return operation.state;
  if ("blockers" in operation && operation.blockers.some((each) => !each.waitingHelps)) return "blocked";
  return "pausedBy" in operation && (operation.pausedBy || operation.request.paused) ? "paused" : operation.state;
}

/** Beside its own name, an operation's id is only noise. @param {Work} work */
function waitingFor({ plural, operation }) {
  const isGenerated = operation.id.startsWith(`${plural.slice(0, -1)}-`);
  const text = "waitingFor" in operation ? operation.waitingFor : null;
  return isGenerated ? text?.replaceAll(operation.id, `this ${plural.slice(0, -1)}`) : text;
}

/** @param {Work[]} list */
export function workTable(list) {
  return table(list, {
    What: (work) => [linkTo(work), below(waitingFor(work))],
    State: ({ operation }) => badge(condition(operation)),
    Progress: ({ operation }) => progress(operation.progress, toneOf(condition(operation))),
    "Asked by": ({ operation }) => [operation.requestedBy, below(when(operation.createdAt))],
  });
}

/** @param {Work} work @param {[string, import("../dom.js").Child][]} more */
export function summary(work, more) {
  const { operation } = work;
  const { startedAt, finishedAt, error } = operation;
  const took =
    startedAt && duration(((finishedAt ? Date.parse(finishedAt) : Date.now()) - Date.parse(startedAt)) / 1000);
  return [
    h(
      "section.card.summary",
      {},
      h("div.row", {}, h("h2", {}, describe(work)), badge(condition(operation))),
      progress(operation.progress, toneOf(condition(operation))),
      facts([
        ["Asked by", operation.requestedBy],
        ["Accepted", when(operation.createdAt)],
        [finishedAt ? "Took" : "Running for", took],
        ["Cancelled by", operation.cancelledBy],
        ...more,
        ["Id", operation.id],
      ]),
    ),
    operation.unreadable && notice("bad", operation.unreadable),
    error && notice("bad", h("strong", {}, error.title), h("p", {}, error.detail)),
    waitingFor(work) && notice("busy", waitingFor(work)),
    warnings(operation.warnings, operation.warningsOmitted),
  ];
}

/** @param {Work} work @param {string} effect */
export function cancelButton({ plural, operation }, effect) {
  const noun = plural.slice(0, -1);
  const question = {
    title: `Cancel this ${noun}?`,
    body: () => h("p", {}, effect),
    button: () => `Cancel the ${noun}`,
    run: () => post(path`/v1/${plural}/${operation.id}/cancel`),
  };
  return isUnfinished(operation) && !operation.cancelledBy && may("update", plural) && asking("Cancel", question);
}
