// The map of the nodes, and what can be done with those that are selected.

import { getAll, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, grouped, number, some } from "../format.js";
import { badge, button, card, chips, empty, inputOf, link, quiet, table, textField } from "../parts.js";
import { announce, ask, cluster, go, listParam, may, mayChange, param, setParams } from "../state.js";

/** @typedef {Api["Node"]} Node */
/** @typedef {{name: string, tone: import("../parts.js").Tone, sign: string, has: (node: Node) => unknown}} Condition */

/** @type {Condition} */
const READY = { name: "ready", tone: "good", sign: "", has: () => true };
/** @type {Condition[]} A node is in the first that it has. */
const CONDITIONS = [
  { name: "in maintenance", tone: "busy", sign: "M", has: (node) => node.maintenance },
  { name: "draining", tone: "busy", sign: "D", has: (node) => node.drain },
  { name: "not ready", tone: "bad", sign: "✕", has: (node) => !node.ready },
  { name: "cordoned", tone: "warn", sign: "C", has: (node) => node.cordoned },
  READY,
];
const MOST_NAMED_TILES = 60;
const MOST_SELECTED = 1000; // what one drain takes
let focused = "";

/** @param {Node} node */
const conditionOf = (node) => CONDITIONS.find((each) => each.has(node)) ?? READY;

/** @param {Node[]} all */
function matching(all) {
  const [text, wanted] = [param("find").trim().toLowerCase(), param("state")];
  const isFound = (/** @type {Node} */ node) => node.name.includes(text) || node.zone?.toLowerCase().includes(text);
  return all.filter((node) => isFound(node) && (!wanted || conditionOf(node).name === wanted));
}

/** @param {Iterable<string>} names */
const select = (names) => setParams({ selected: [...names].join(",") }, { replace: true });

/** @param {Event} event */
const tileOf = (event) => /** @type {HTMLElement} */ (event.target).closest("button")?.dataset.node;

/** @param {MouseEvent} event */
function toggle(event) {
  const [name, selected] = [tileOf(event), new Set(listParam("selected"))];
  if (!name) return;
  focused = name;
  if (!selected.delete(name)) selected.add(name);
  select(selected);
}

/** The map is one stop for Tab, and the arrow keys move within it. @param {KeyboardEvent} event */
function move(event) {
  const tiles = [...document.querySelectorAll("button")].filter((each) => each.dataset.node);
  const here = /** @type {HTMLButtonElement} */ (event.target);
  const columns = getComputedStyle(here.parentElement ?? here).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step) return;
  event.preventDefault();
  const next = tiles[Math.max(0, Math.min(tiles.indexOf(here) + step, tiles.length - 1))];
  focused = next?.dataset.node ?? "";
  next?.focus();
  announce("redraw");
}

/** @param {Node[]} shown @param {Set<string>} selected */
function map(shown, selected) {
  const named = shown.length <= MOST_NAMED_TILES;
  const zones = grouped(shown, (node) => node.zone ?? "No zone").sort(([a], [b]) => a.localeCompare(b));
  const stop = shown.some((node) => node.name === focused) ? focused : zones[0]?.[1][0]?.name;
  const tile = (/** @type {Node} */ node) => {
    const { name, tone, sign } = conditionOf(node);
    const pods = `${node.podCount} ${node.podCount === 1 ? "pod" : "pods"}`; // count() is too slow for thousands
    const title = `${node.name}: ${name}, ${pods}`;
    const props = {
      class: tone,
      title,
      "aria-label": (named || sign !== "") && title, // an empty tile is named by its title
      "aria-pressed": `${selected.has(node.name)}`,
      "data-node": node.name,
      tabindex: node.name === stop ? 0 : -1,
    };
    const inside = named ? [h("strong", {}, node.name), h("small", {}, `${name} · ${pods}`)] : sign || [];
    return h("button", props, inside);
  };
  const zone = (/** @type {[string, Node[]]} */ [name, members]) => {
    const out = members.filter((node) => conditionOf(node) !== READY).length;
    return h(
      "section",
      { "aria-label": name },
      h("h3", {}, name, quiet(count(members.length, "node"), out > 0 && `, ${number(out)} out`)),
      h("div.tiles", { class: named ? "named" : "dense" }, members.map(tile)),
    );
  };
  return h("div.map", { onclick: toggle, onkeydown: move }, zones.map(zone));
}

/** @param {Node} node */
function why(node) {
  if (node.maintenance)
    return may("get", "maintenances") ? link(node.maintenance, ["maintenances", node.maintenance]) : node.maintenance;
  if (node.drain) return may("get", "drains") ? link(node.drain, ["drains", node.drain]) : node.drain;
  const cordon = `Cordoned by ${node.cordonedBy ?? "someone unknown"}${node.cordonReason ? `: ${node.cordonReason}` : "."}`;
  return [node.ready ? "" : "Its kubelet does not report Ready. ", node.cordoned && cordon];
}

/** @param {"Cordon" | "Uncordon"} verb @param {Node[]} targets */
function cordonButton(verb, targets) {
  const names = targets.map((node) => node.name);
  let reason = "";
  const oninput = (/** @type {Event} */ event) => {
    reason = inputOf(event).value;
  };
  const question = {
    title: `${verb} ${some(names)}?`,
    body: () =>
      verb === "Cordon"
        ? [
            h("p", {}, "No new pod is placed there. Running pods stay."),
            h("label.field", {}, h("span", {}, "Reason"), h("input", { type: "text", oninput })),
          ]
        : h("p", {}, "New pods can be placed there again."),
    button: () => `${verb} ${count(names.length, "node")} on ${cluster()}`,
    async run() {
      for (const name of names)
        await post(path`/v1/nodes/${name}/${verb.toLowerCase()}`, reason ? { reason } : undefined);
      select([]);
    },
  };
  return names.length > 0 && mayChange("update", "nodes") && button(verb, () => ask(question));
}

/** @param {Node[]} chosen */
function selectionBar(chosen) {
  const nodes = chosen.map((node) => node.name);
  const plan = (/** @type {string} */ noun) =>
    may("get", `${noun}s`) &&
    button(
      `Plan a ${noun}`,
      () => go(["plan", noun], { nodes: nodes.join(",") }),
      noun === "drain" ? "primary" : "",
      nodes.length > MOST_SELECTED,
    );
  return h(
    "div.selection.row",
    { role: "toolbar", "aria-label": "Selected nodes" },
    h(
      "div",
      {},
      h("strong", {}, `${count(nodes.length, "node")} selected`),
      h("small", {}, nodes.length > MOST_SELECTED ? `A plan takes at most ${number(MOST_SELECTED)}.` : some(nodes)),
    ),
    plan("drain"),
    plan("maintenance"),
    cordonButton(
      "Cordon",
      chosen.filter((node) => !node.cordoned),
    ),
    cordonButton(
      "Uncordon",
      chosen.filter((node) => node.cordoned && !node.drain && !node.maintenance),
    ),
    button("Clear", () => select([]), "plain"),
  );
}

/** @type {import("../state.js").Screen<Node[]>} */
export const nodes = {
  title: () => "Nodes",
  local: ["find", "state", "selected"],
  load: () => getAll("/v1/nodes", { selector: param("selector").trim() }),
  controls(all) {
    const counts = new Map(grouped(all ?? [], (node) => conditionOf(node).name));
    const chip = (/** @type {Condition} */ { name, tone, sign }) =>
      /** @type {[string, import("../dom.js").Child]} */ ([
        name,
        [
          h(`span.swatch.${tone}`, { "aria-hidden": "true" }, sign),
          name,
          " ",
          all && quiet(number(counts.get(name)?.length ?? 0)),
        ],
      ]);
    return [
      h(
        "div.filters",
        {},
        textField("Name or zone", "find", { type: "search" }),
        textField("Label selector", "selector", { placeholder: "pool=general" }),
      ),
      chips("state", [...CONDITIONS].reverse().map(chip)),
    ];
  },
  body(all) {
    const [shown, selected] = [matching(all), new Set(listParam("selected"))];
    const chosen = all.filter((node) => selected.has(node.name));
    const out = shown.filter((node) => conditionOf(node) !== READY);
    const isFiltered = all.length > 0 || param("selector");
    return [
      shown.length
        ? card(
            count(shown.length, "node"),
            map(shown, selected),
            button("Select all shown", () => select(shown.map((node) => node.name)), "plain"),
          )
        : h(
            "div.card",
            {},
            isFiltered
              ? empty("No node matches", "Change the filters above.")
              : empty("The cluster has no nodes", "They appear here when they register."),
          ),
      chosen.length > 0 && selectionBar(chosen), // drawn last, but next for Tab
      out.length > 0 &&
        card(
          "Out of service",
          table(
            out,
            {
              Node: (node) => h("strong", {}, node.name),
              State: (node) => badge(conditionOf(node).name, conditionOf(node).tone),
              Pods: (node) => node.podCount,
              Why: why,
            },
            50,
          ),
        ),
    ];
  },
};
