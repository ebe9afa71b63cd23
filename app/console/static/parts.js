// The pieces that screens are built from.

import { h } from "./dom.js";
import { capital, count, grouped, number, relative, some, words } from "./format.js";
import { act, address, ask, param, setParams, state } from "./state.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"bad" | "warn" | "busy" | "good" | "idle"} Tone */

/** Each tone has a sign too, so that colour is never the only one. */
const SIGNS = { bad: "✕", warn: "!", busy: "▸", good: "✓", idle: "–" };
/** @type {Record<Tone, string>} */
const STATES = {
  bad: "failed blocked refused stuck halted abnormal stale refuse",
  warn: "paced paused degraded wouldDelete evict unknown exists",
  busy: "running draining acting returning starting upgrading stopping wouldRestore",
  good: "succeeded ready deleted scaled restored armed",
  idle: "",
};

/** @param {string} name */
export function toneOf(name) {
  const found = Object.entries(STATES).find(([, names]) => names.split(" ").includes(name));
  return /** @type {Tone} */ (found?.[0] ?? "idle");
}

/** @param {Tone} tone */
export const sign = (tone) => h("span.sign", { "aria-hidden": "true" }, SIGNS[tone]);

/** @param {string} name */
export const badge = (name, tone = toneOf(name)) => h(`span.badge.${tone}`, {}, sign(tone), words(name));

/** @param {Child} text @param {string[]} path @param {import("./api.js").Query} [params] */
export const link = (text, path, params) => h("a", { href: address(path, params) }, text);

/** @param {...Child} text */
export const quiet = (...text) => h("span.quiet", {}, ...text);

/** @param {...Child} text */
export const below = (...text) => text.some(Boolean) && h("small", {}, ...text);

/** @param {string | null | undefined} time */
export const when = (time) => time && h("time", { datetime: time, title: new Date(time).toString() }, relative(time));

/** @param {string} label @param {() => unknown} onclick @param {string} [style] Its classes. */
export function button(label, onclick, style = "", disabled = false) {
  return h("button", { key: style, type: "button", class: style, disabled: disabled || state.busy, onclick }, label);
}

/** A button that sends a request. @param {string} label @param {() => Promise<unknown>} run */
export const action = (label, run, style = "", disabled = false) => button(label, () => act(run), style, disabled);

/**
 * A button that asks first. Its open question follows the data, so that it never promises an old count.
 * @param {string} label @param {import("./state.js").Question} question
 */
export function asking(label, question, style = "") {
  if (state.question?.title === question.title) state.question = question;
  return button(label, () => ask(question), style);
}

/** @param {Child} title @param {Child} body @param {Child} [aside] */
export function card(title, body, aside) {
  return h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.row", {}, aside)), body);
}

/** @param {string} title @param {Child} advice @param {Tone} [tone] */
export function empty(title, advice, tone = "idle") {
  return h(`div.empty.${tone}`, {}, sign(tone), h("strong", {}, title), h("p", {}, advice));
}

/** @param {Tone} tone @param {...Child} text */
export function notice(tone, ...text) {
  return h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, sign(tone), h("div", {}, ...text));
}

/** @param {string[] | undefined} texts */
export function warnings(texts = [], omitted = 0) {
  const all = omitted ? [...texts, `${count(omitted, "more warning")} did not fit in the record.`] : texts;
  const lines = all.map((text) => h("p", {}, text));
  if (all.length <= 3) return all.length > 0 && notice("warn", lines);
  return notice("warn", h("details", {}, h("summary", {}, count(all.length, "warning")), lines));
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {[string, Child][]} pairs */
export function figures(pairs) {
  return h(
    "dl.figures",
    {},
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {Api["Progress"] | undefined} amounts @param {Tone} tone */
export function progress(amounts, tone) {
  const { done = 0, total = 0 } = amounts ?? {};
  const bar = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": done, "aria-valuemax": total };
  const meter = h(`span.meter.${tone}`, { ...bar, vars: { share: done / total } });
  return total > 0 && h("span.progress", {}, meter, `${number(done)} of ${number(total)}`);
}

/**
 * On a phone each row becomes a block, with the headings beside the values.
 * @template T
 * @param {T[]} rows @param {Record<string, (row: T) => Child>} columns
 */
export function table(rows, columns, most = 200) {
  const cells = Object.entries(columns);
  const line = (/** @type {T} */ row) =>
    h(
      "tr",
      {},
      cells.map(([name, cell]) => h("td", { "data-heading": name }, h("div", {}, cell(row)))),
    );
  return [
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          cells.map(([name]) => h("th", { scope: "col" }, name)),
        ),
      ),
      h("tbody", {}, rows.slice(0, most).map(line)),
    ),
    cutOff(rows.length, most),
  ];
}

/** @template T @param {T[]} rows @param {(row: T) => Child} line */
export const list = (rows, line, most = 100) => [
  h("ul.list", {}, rows.slice(0, most).map(line)),
  cutOff(rows.length, most),
];

/** @param {number} all @param {number} most */
const cutOff = (all, most) => all > most && h("p.footnote", {}, `${number(most)} of ${number(all)} are shown.`);

/** @param {string | null | undefined} next The cursor of the next page. */
export function pager(next) {
  return (
    (next || param("cursor")) &&
    h(
      "footer.row",
      {},
      param("cursor") && button("First page", () => setParams({})),
      next && button("Next page", () => setParams({ cursor: next })),
    )
  );
}

/** @param {Event} event */
export const inputOf = (event) => /** @type {HTMLInputElement} */ (event.target);

/**
 * An input that is bound to a parameter of the address, like the next three.
 * @param {string} label @param {string} name @param {import("./dom.js").Props} [props] @param {string} [help]
 */
export function textField(label, name, props = {}, help = "") {
  const oninput = (/** @type {Event} */ event) => setParams({ [name]: inputOf(event).value }, { replace: true });
  const input = { type: "text", spellcheck: "false", autocapitalize: "off", value: param(name), oninput };
  return h("label.field", { key: name }, h("span", {}, label), h("input", { ...input, ...props }), help && below(help));
}

/** @param {string} label @param {string} name @param {[string, string][]} options Values, and their texts. */
export function selectField(label, name, options, help = "") {
  const onchange = (/** @type {Event} */ event) => setParams({ [name]: inputOf(event).value });
  const choices = options.map(([value, text]) => h("option", { value }, text));
  // A pasted link can hold any value, and whatever is sent must be in view.
  if (param(name) && !options.some(([value]) => value === param(name)))
    choices.push(h("option", { value: param(name) }, param(name)));
  const select = h("select", { value: param(name) || options[0]?.[0], onchange }, choices);
  return h("label.field", { key: name }, h("span", {}, label), select, help && below(help));
}

/** @param {string} label @param {string} name @param {string} help */
export function checkField(label, name, help) {
  const checked = param(name) === "true";
  const onchange = () => setParams({ [name]: checked ? "" : "true" }, { replace: true });
  return h("label.check", {}, h("input", { type: "checkbox", checked, onchange }), h("span", {}, label, below(help)));
}

/** @param {string} name @param {[string, Child][]} options Pressing the chosen one again clears it. */
export function chips(name, options) {
  const chip = (/** @type {[string, Child]} */ [value, text]) => {
    const chosen = param(name) === value;
    const onclick = () => setParams({ [name]: chosen ? "" : value });
    return h("button.chip", { type: "button", "aria-pressed": `${chosen}`, onclick }, text);
  };
  return h("div.row", { role: "group", "aria-label": capital(name) }, options.map(chip));
}

/** Pods with the same cause come together, and those that need a person come first. @param {Api["Blocker"][]} all */
export function blockerGroups(all, showsSince = true) {
  const worstFirst = [...all].sort((a, b) => Number(a.waitingHelps) - Number(b.waitingHelps));
  const groups = grouped(worstFirst, (each) => `${each.waitingHelps} ${each.reason} ${each.objects} ${each.message}`);
  const group = (/** @type {Api["Blocker"][]} */ members) => {
    const [first] = members;
    return (
      first &&
      h(
        "li",
        {},
        h(
          "div.row",
          {},
          first.waitingHelps ? badge("waiting helps", "busy") : badge("needs a person", "bad"),
          h("strong", {}, capital(words(first.reason))),
          showsSince && quiet("began ", when(first.since)),
        ),
        h("p", {}, first.message),
        facts([
          [
            "Holds",
            some(
              members.map((each) => each.pod ?? each.node),
              5,
            ),
          ],
          ["On", some([...new Set(members.map((each) => each.node))])],
          ["Look at", first.objects?.join(", ")],
        ]),
      )
    );
  };
  return list(groups, ([, members]) => group(members));
}
