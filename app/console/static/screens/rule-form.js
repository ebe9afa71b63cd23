// Writing a rule. The form is made from the OpenAPI document, so a new rule needs no change here.

import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, words } from "../format.js";
import { card, notice, selectField, textField } from "../parts.js";
import { act, may, param, startAndShow, state } from "../state.js";

/**
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string} [type]
 * @property {string} [description]
 * @property {unknown} [default]
 * @property {boolean} [isDuration]
 * @property {string} [const]
 * @property {string[]} [enum]
 * @property {string[]} [required]
 * @property {Schema[]} [anyOf]
 * @property {Record<string, Schema>} [properties]
 */
/** @typedef {{name: string, schema: Schema, required: boolean}} Field */

/** @type {Record<string, Schema> | undefined} */
let schemas;

/** Follows a reference, and takes the first alternative that is not null. @param {Schema} schema @returns {Schema} */
function resolved({ $ref, anyOf, ...own }) {
  // A duration is a number or text. As text, both forms are accepted.
  const other = $ref
    ? schemas?.[$ref.split("/").at(-1) ?? ""]
    : (anyOf?.find((each) => each.type === "string") ?? anyOf?.[0]);
  const isDuration = anyOf?.some((each) => each.type === "number");
  return other ? { ...resolved(other), ...own, ...(isDuration && { isDuration }) } : own;
}

function rules() {
  const all = Object.entries(schemas ?? {}).filter(([name]) => name.endsWith("Rule"));
  return new Map(all.map(([, schema]) => [schema.properties?.type?.const ?? "", schema]));
}

const chosenType = () => param("type") || "finishedPods";

/** A field of a nested object is named `parent.kind`. @param {Schema | undefined} object @returns {Field[]} */
function fieldsOf(object, prefix = "", isRequired = true) {
  return Object.entries(object?.properties ?? {}).flatMap(([key, unresolved]) => {
    const [name, schema] = [prefix + key, resolved(unresolved)];
    const required = isRequired && (object?.required?.includes(key) ?? false);
    if (schema.properties) return fieldsOf(schema, `${name}.`, required);
    return name === "type" ? [] : [{ name, schema, required }];
  });
}

/** What cannot be converted is sent as it was typed, and the service says what is wrong with it. @param {Field} field */
function typedValue({ name, schema }) {
  const text = param(name).trim();
  if (schema.type === "array") return text.split(/[\s,]+/).filter(Boolean);
  if (schema.type === "boolean" && /^(true|false)$/.test(text)) return text === "true";
  return schema.type === "integer" && /^\d+$/.test(text) ? Number(text) : text;
}

/** @param {Field[]} fields */
function ruleOf(fields) {
  /** @type {Record<string, any>} */
  const rule = { type: chosenType() };
  for (const field of fields.filter((each) => param(each.name).trim())) {
    const [outer = "", inner] = field.name.split(".");
    rule[outer] = inner ? { ...rule[outer], [inner]: typedValue(field) } : typedValue(field);
  }
  return rule;
}

/** @param {string | undefined} text */
const plain = (text) => (text ?? "").replaceAll("`", "").replace(/\s+/g, " ");

/** @param {Field} field */
function input({ name, schema, required }) {
  const label = capital(words(name.replace(".", " "))) + (required ? " (required)" : "");
  const fallback = `${schema.default ?? ""}`;
  const options = schema.type === "boolean" ? ["true", "false"] : schema.enum;
  const help = [
    plain(schema.description),
    schema.type === "array" && "Separate several with commas.",
    schema.isDuration && "A duration, such as 90s, 1h or 7d.",
    name.toLowerCase().endsWith("selector") && "Labels, such as team=shop,env!=prod.",
  ]
    .filter(Boolean)
    .join(" ");
  if (!options) return textField(label, name, { required, placeholder: fallback }, help);
  return selectField(
    label,
    name,
    [
      ["", fallback ? `default (${fallback})` : ""],
      ...options.map((each) => /** @type {[string, string]} */ ([each, each])),
    ],
    help,
  );
}

/** @type {import("../state.js").Screen<true>} */
export const ruleForm = {
  title: () => "Write a rule",
  async load() {
    schemas ??= (await get("/openapi.json")).components.schemas;
    await get("/healthz"); // so that a lost connection shows here too
    return true;
  },
  body() {
    if (!may("create", "cleanups"))
      return notice("warn", `${state.caller?.name} may not start cleanups, so cannot preview a rule.`);
    const rule = rules().get(chosenType());
    const fields = fieldsOf(rule);
    const isMain = (/** @type {Field} */ field) =>
      field.required || ["selector", "olderThan", "where", "kinds"].includes(field.name);
    const types = [...new Set(["finishedPods", ...rules().keys()])];
    const onsubmit = (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      act(() => startAndShow("cleanups", "/v1/cleanups", { rule: ruleOf(fields) }));
    };
    // A value in a pasted link must be in view, since it changes what the rule does.
    const hasMore = fields.some((field) => !isMain(field) && param(field.name));
    return card(
      "What should go?",
      h(
        "form",
        { onsubmit },
        h(
          "div.form",
          {},
          selectField(
            "Rule",
            "type",
            types.map((type) => [type, type]),
            plain(rule?.description),
          ),
          fields.filter(isMain).map(input),
        ),
        h(
          "details",
          { key: chosenType(), open: hasMore || undefined },
          h("summary", {}, "More fields"),
          h("div.form", {}, fields.filter((field) => !isMain(field)).map(input)),
        ),
        h(
          "footer.row",
          {},
          h("span.quiet", {}, "A preview deletes nothing."),
          h("button.primary", { disabled: state.busy }, "Preview"),
        ),
      ),
    );
  },
};
