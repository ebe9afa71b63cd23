// What would stop an upgrade, by team?

import { getAll } from "../api.js";
import { h } from "../dom.js";
import { count, grouped, some, words } from "../format.js";
import { action, badge, below, card, empty, quiet, table, textField } from "../parts.js";
import { cluster, param } from "../state.js";

/** @typedef {Api["UndrainableWorkload"]} Workload */

let copied = "";

/** @param {string} team @param {Workload[]} workloads */
async function copy(team, workloads) {
  const lines = workloads.map((each) => `- ${each.workload}: ${each.message}`);
  const text = [`These workloads of ${team} would block a drain on ${cluster()}:`, ...lines].join("\n");
  if (isSecureContext) {
    await navigator.clipboard.writeText(text);
  } else {
    // Over plain HTTP there is no clipboard API.
    const area = Object.assign(document.createElement("textarea"), { value: text });
    document.body.append(area);
    area.select();
    document.execCommand("copy");
    area.remove();
  }
  copied = team;
}

/** @param {[string, Workload[]]} group */
function teamCard([team, workloads]) {
  return card(
    [team, " ", quiet(count(workloads.length, "workload"))],
    table(workloads, {
      Workload: (each) => [h("strong", {}, each.workload), below(`on ${some(each.nodes)}`)],
      Reason: (each) => badge(words(each.reason), "bad"),
      "What to do": (each) => each.message,
    }),
    action(copied === team ? "Copied" : "Copy the list", () => copy(team, workloads)),
  );
}

/** @type {import("../state.js").Screen<[string, Workload[]][]>} */
export const blockers = {
  title: () => "Blockers",
  async load() {
    const groupBy = param("groupBy").trim();
    /** @type {Workload[]} */
    const all = await getAll("/v1/blockers", { tenant: param("ns"), groupBy });
    return grouped(all, (each) => (groupBy ? (each.group ?? `No label ${groupBy}`) : each.tenant));
  },
  controls: () =>
    h("div.filters", {}, textField("Group by a label of the namespaces", "groupBy", { placeholder: "team" })),
  body: (teams) =>
    teams.length
      ? teams.map(teamCard)
      : h(
          "div.card",
          {},
          empty(
            `Nothing ${param("ns") && `in ${param("ns")} `}would stop an upgrade`,
            "No workload would block the drain of its node.",
            "good",
          ),
        ),
};
