// Numbers, sizes and times as people read them.

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** @param {number} value */
export const number = (value) => NUMBERS.format(value);

/** @param {number} amount @param {string} noun */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 5);
  return `${number(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number} amount */
export const cores = (amount) => (amount > 0 && amount < 1 ? `${Math.round(amount * 1000)}m` : number(amount));

/** @param {number} seconds */
export function duration(seconds) {
  const [unit, size] = UNITS.find(([, each]) => seconds >= each * 1.5) ?? ["s", 1];
  return `${Math.round(seconds / size)}${unit}`;
}

/** @param {string} time */
export function relative(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 2) return "just now";
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

/** "wouldDelete" becomes "would delete". @param {string} name */
export const words = (name) => name.replace(/(?<=[a-z])[A-Z]/g, " $&").toLowerCase();

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string[]} names */
export function some(names, most = 3) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${number(names.length - most)} more` : "");
}

/** @param {Api["Freed"] | null | undefined} amounts */
export function freed(amounts) {
  const { cpu = 0, memory = 0, storage = 0 } = amounts ?? {};
  const parts = [
    cpu && `${cores(cpu)} CPU`,
    memory && `${bytes(memory)} memory`,
    storage && `${bytes(storage)} storage`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** @template T @param {T[]} items @param {(item: T) => string} keyOf @returns {[string, T[]][]} */
export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return [...groups];
}
