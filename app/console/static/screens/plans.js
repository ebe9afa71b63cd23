// The plan of a drain or a maintenance, and the button that starts exactly what was planned.

import { post } from "../api.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import {
  action,
  badge,
  blockerGroups,
  card,
  checkField,
  notice,
  selectField,
  table,
  textField,
  toneOf,
  warnings,
} from "../parts.js";
import { cluster, listParam, mayChange, param, startAndShow, state } from "../state.js";

/** @type {[string, string, string][]} */
const SWITCHES = [
  ["surge", "Surge", "Start a replacement before a pod goes."],
  ["waitForJobs", "Wait for Jobs", "Let running Jobs finish."],
  ["deleteEmptyDirData", "Delete emptyDir data", "Evict pods with local scratch data."],
  ["force", "Force", "Evict pods that nothing will replace."],
];
const WORST_FIRST = ["refuse", "evict", "skip"];
const VERDICTS = {
  ready: "Every pod can go at once.",
  paced: "Some pods wait their turn, and then it finishes.",
  blocked: "It would not finish until someone acts.",
  refused: "Some pods need an option that is not set.",
};

/** @param {string[]} names */
const given = (names) =>
  Object.fromEntries(names.map((name) => [name, param(name).trim()]).filter(([, value]) => value));

function drainOptions() {
  const switches = SWITCHES.filter(([name]) => param(name) === "true").map(([name]) => [name, true]);
  return { ...Object.fromEntries(switches), ...given(["reason", "timeout"]) };
}

/** Every node is named, since a pasted link can hold any. @param {import("../dom.js").Child} fields */
function optionsCard(fields, switches = SWITCHES) {
  return card(count(listParam("nodes").length, "node"), [
    h("p.names", {}, listParam("nodes").join(", ")),
    h(
      "div.form",
      {},
      textField("Reason", "reason", { placeholder: "kernel upgrade" }),
      textField("Timeout for each node", "timeout", { placeholder: "such as 30m" }),
      fields,
      switches.map(([name, label, help]) => checkField(label, name, help)),
    ),
  ]);
}

/** @param {keyof VERDICTS} verdict */
const verdictNotice = (verdict) =>
  notice(toneOf(verdict), h("strong", {}, `The plan is ${verdict}. `), VERDICTS[verdict]);

/** @param {"drains" | "maintenances"} plural @param {{request: unknown, plan: {verdict: string}}} data @param {string} label */
function startButton(plural, { request, plan }, label) {
  const run = () => startAndShow(plural, `/v1/${plural}`, request);
  const isOutdated = !state.current; // the options have changed, and their plan has not come yet
  return (
    mayChange("create", plural) &&
    action(`${label} on ${cluster()}`, run, "danger commits", isOutdated || plan.verdict === "refused")
  );
}

/** @type {import("../state.js").Screen<{request: {nodes: string[]}, plan: Api["DrainPlan"]}>} */
export const drainPlan = {
  title: () => "Plan a drain",
  async load() {
    const request = { nodes: listParam("nodes"), ...drainOptions() };
    return { request, plan: await post("/v1/drains/plan", request) };
  },
  controls: () => optionsCard(null),
  actions(data) {
    const evicted = data.plan.pods.filter((pod) => pod.action === "evict").length;
    return startButton(
      "drains",
      data,
      `Evict ${count(evicted, "pod")} from ${count(data.request.nodes.length, "node")}`,
    );
  },
  body: ({ plan }) => [
    verdictNotice(plan.verdict),
    warnings(plan.warnings),
    plan.blockers.length > 0 && card("What would hold it up", blockerGroups(plan.blockers, false)),
    plan.pods.length > 0 &&
      card(
        "Pods",
        table(
          [...plan.pods].sort((a, b) => WORST_FIRST.indexOf(a.action) - WORST_FIRST.indexOf(b.action)),
          {
            Pod: (pod) => pod.pod,
            Node: (pod) => pod.node,
            Action: (pod) => badge(pod.action),
            Notes: (pod) => pod.reasons.map(words).join(", "),
          },
        ),
      ),
  ],
};

/** @type {import("../state.js").Screen<{request: {action: string}, plan: Api["MaintenancePlan"]}>} */
export const maintenancePlan = {
  title: () => "Plan a maintenance",
  async load() {
    const { maxUnavailable = "1", ...others } = given(["action", "by", "maxUnavailable"]);
    const most = /^\d+$/.test(maxUnavailable) ? Number(maxUnavailable) : maxUnavailable;
    const request = {
      nodes: listParam("nodes"),
      action: "manual",
      ...others,
      maxUnavailable: most,
      drain: drainOptions(),
    };
    return { request, plan: await post("/v1/maintenances/plan", request) };
  },
  controls: () =>
    optionsCard(
      [
        selectField(
          "Action",
          "action",
          (state.caller?.actions ?? []).map((name) => [name, name]),
          "With manual, each node waits until you release it.",
        ),
        textField("Nodes out at once", "maxUnavailable", { placeholder: "1" }),
        textField("Group by label", "by", { placeholder: "topology.kubernetes.io/zone" }),
      ],
      SWITCHES.filter(([name]) => name !== "waitForJobs"),
    ), // a maintenance waits for Jobs by default
  actions(data) {
    const purpose = data.request.action === "manual" ? "" : ` with the action ${data.request.action}`;
    return startButton("maintenances", data, `Take out ${count(data.plan.nodes.length, "node")}${purpose}`);
  },
  body({ plan }) {
    const blockers = plan.nodes.flatMap((node) => node.blockers);
    return [
      verdictNotice(plan.verdict),
      plan.waitingFor && notice("busy", plan.waitingFor),
      warnings(plan.warnings),
      blockers.length > 0 && card("What would hold it up", blockerGroups(blockers, false)),
      card(
        `In this order, ${plan.maxUnavailable} at a time`,
        table(plan.nodes, {
          Node: (node) => node.name,
          Group: (node) => node.group,
          Verdict: (node) => badge(node.verdict),
        }),
      ),
    ];
  },
};
