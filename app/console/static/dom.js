// Describes a page as plain objects, and changes the document to match. Strings only ever become text.

/** @typedef {Record<string, unknown>} Props */
/** @typedef {{tag: string, props: Props, children: (View | string)[]}} View */
/** @typedef {View | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{length: number, flat: unknown, [index: number]: Child}} Children An array; JSDoc cannot nest those. */

const SVG_TAGS = new Set(["svg", "path"]);
const PROPERTIES = new Set(["value", "defaultValue", "checked"]);
/** @type {WeakMap<Node, View>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, such as "p.quiet".
 * @param {Props} props Attributes, `on…` listeners, `vars` for CSS variables, and `key` for an identity.
 * @param {...Child} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const leaves = /** @type {Leaf[]} */ (/** @type {unknown[]} */ (children).flat(Infinity));
  return {
    tag,
    props: classes.length ? { ...props, class: [...classes, props.class ?? ""].join(" ").trim() } : props,
    // What is absent keeps its place, so that its coming and going does not rebuild its neighbours.
    children: leaves.map((leaf) => (leaf && typeof leaf === "object" ? leaf : leaf || leaf === 0 ? `${leaf}` : "")),
  };
}

/**
 * Elements are kept wherever possible, and with them the focus, the selection and what was typed.
 * @param {Element} parent
 * @param {(View | string)[]} views
 */
export function draw(parent, views) {
  let node = parent.firstChild;
  for (const view of views) {
    const next = node?.nextSibling ?? null;
    if (!(node && reuse(node, view))) {
      const fresh = create(view);
      if (node) node.replaceWith(fresh);
      else parent.append(fresh);
    }
    node = next;
  }
  while (node) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

/** @param {Node} node @param {View | string} view */
function reuse(node, view) {
  if (typeof view === "string") {
    if (node instanceof Text && node.data !== view) node.data = view;
    return node instanceof Text;
  }
  const old = drawn.get(node);
  if (!old || old.tag !== view.tag || old.props.key !== view.props.key) return false;
  update(/** @type {HTMLElement} */ (node), old.props, view);
  return true;
}

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return new Text(view);
  const element = SVG_TAGS.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
  update(element, {}, view);
  return element;
}

/** @param {HTMLElement | SVGElement} element @param {Props} old @param {View} view */
function update(element, old, view) {
  drawn.set(element, view);
  draw(element, view.children); // first, since a select can only take a value that it offers
  for (const name in old) if (!(name in view.props)) set(element, name, undefined);
  for (const name in view.props) {
    const value = view.props[name];
    if (value !== old[name] || name === "value" || name === "checked") set(element, name, value);
  }
}

/** @param {HTMLElement | SVGElement} element @param {string} name @param {unknown} value */
function set(element, name, value) {
  if (name === "key") return;
  if (name === "vars") {
    for (const [key, each] of Object.entries(value ?? {})) element.style.setProperty(`--${key}`, each);
  } else if (name.startsWith("on") || PROPERTIES.has(name)) {
    const isSame = Reflect.get(element, name) === value && element.tagName !== "OPTION";
    if (!isSame) Reflect.set(element, name, value ?? (name === "value" ? "" : null));
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}
