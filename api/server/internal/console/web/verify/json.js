// JSON.parse lets the last duplicate win and rounds large numbers, so two readers
// could find different values in the same signed bytes. This reader does neither.

import { cleanText, decodeText, fromChars, toChars, utf8 } from "./bytes.js";
import { Malformed, need } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */

const maxDepth = 32;

/** A number as it was written. */
class Numeral {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }
}

/** @extends {Map<string, unknown>} */
export class Members extends Map {
  /** How many bytes the object was written in. */
  byteLength = 0;
}

/**
 * Returns null, a boolean, a string, a Numeral, an array or Members.
 * @param {Bytes} bytes
 * @param {Members} [top] Receives the outermost members as they are read, even if a fault follows.
 * @returns {unknown}
 */
export function parseJSON(bytes, top = new Members()) {
  const source = toChars(bytes);
  need(!tooDeep(source), `JSON is nested more than ${maxDepth} levels deep`);
  let at = 0;

  const invalid = () => new Malformed(at < source.length ? `invalid JSON at byte ${at}` : "JSON is empty or cut short");

  /** Takes a token after any white space. @param {RegExp} sticky */
  function take(sticky) {
    while (at < source.length && " \t\r\n".includes(source.charAt(at))) at++;
    sticky.lastIndex = at;
    const token = sticky.exec(source)?.[0];
    at += token?.length ?? 0;
    return token;
  }

  /** @param {RegExp} sticky */
  function expect(sticky) {
    const token = take(sticky);
    if (token === undefined) throw invalid();
    return token;
  }

  /** Reads on from an opening quote. @returns {string} */
  function string() {
    const start = at - 1;
    while (at < source.length && source[at] !== '"') at += source[at] === "\\" ? 2 : 1;
    let decoded;
    try {
      decoded = JSON.parse(decodeText(fromChars(source.slice(start, ++at))));
    } catch {
      throw invalid();
    }
    need(decoded.isWellFormed(), "a JSON string holds half of a surrogate pair");
    return decoded;
  }

  /** @param {Members} members */
  function object(members) {
    const start = at - 1;
    for (let more = !take(/}/y); more; more = expect(/[,}]/y) === ",") {
      expect(/"/y);
      const name = string();
      need(!members.has(name), `duplicate member ${quote(name)}`);
      expect(/:/y);
      members.set(name, value());
    }
    members.byteLength = at - start;
    return members;
  }

  function array() {
    const items = [];
    for (let more = !take(/]/y); more; more = expect(/[,\]]/y) === ",") items.push(value());
    return items;
  }

  /** @param {Members} [members] @returns {unknown} */
  function value(members) {
    const token = expect(/["{[]|true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y);
    if (token === '"') return string();
    if (token === "{") return object(members ?? new Members());
    if (token === "[") return array();
    return /^[tfn]/.test(token) ? JSON.parse(token) : new Numeral(token);
  }

  const whole = value(top);
  expect(/$/y);
  return whole;
}

/** @param {string} source */
function tooDeep(source) {
  let depth = 0;
  let inString = false;
  for (let at = 0; at < source.length && depth <= maxDepth; at++) {
    const c = source[at];
    if (c === '"') inString = !inString;
    else if (inString) at += c === "\\" ? 1 : 0;
    else if (c === "{" || c === "[") depth++;
    else if (c === "}" || c === "]") depth--;
  }
  return depth > maxDepth;
}

/** @param {string} text */
export const quote = (text) => JSON.stringify(text.slice(0, 120));

/**
 * Returns the RFC 8785 form, except that by default numbers stay as written.
 * @param {unknown} value @param {(written: string) => string} [spell] @returns {string}
 */
export function canonical(value, spell = (written) => written) {
  if (value instanceof Numeral) return spell(value.digits);
  if (Array.isArray(value)) return `[${value.map((item) => canonical(item, spell)).join(",")}]`;
  if (!(value instanceof Members)) return JSON.stringify(value);
  return `{${[...value.keys()].sort().map((name) => `${JSON.stringify(name)}:${canonical(value.get(name), spell)}`).join(",")}}`;
}

/** Returns a body's RFC 8785 form. One whose numbers that would round has none. @param {Bytes} body */
export function canonicalBody(body) {
  need(body.length <= 4 << 20, "the document is larger than 4 MiB");
  /** @param {string} number */
  const significant = (number) => /[1-9](?:\d*[1-9])?/.exec(number.replace(/e.*|\./gi, ""))?.[0];
  return utf8(canonical(parseJSON(utf8(cleanText(body))), (written) => {
    const n = Number(written);
    const spellings = Math.abs(n) < 2 ** 53 ? [n.toExponential(), n.toExponential(16)] : [n.toExponential()];
    need(Number.isFinite(n) && spellings.map(significant).includes(significant(written)), "canonical JSON rounds a number");
    return String(n);
  }));
}

/**
 * A shape turns a parsed value into a typed one. As in Go, a member that is absent
 * or null reads as its type's zero.
 * @template T
 * @typedef {(value: unknown, name: string) => T} Shape
 */

/** @type {Shape<unknown>} */
export const raw = (value) => value;

/** @type {Shape<string>} */
export const text = (value, name) => {
  value ??= "";
  need(typeof value === "string", `${name} must be a string`);
  return value;
};

/** @type {Shape<boolean>} */
export const flag = (value, name) => {
  value ??= false;
  need(typeof value === "boolean", `${name} must be true or false`);
  return value;
};

/** @param {RegExp} form @param {(bits: number, n: bigint) => bigint} wrap @returns {Shape<bigint>} */
const whole64 = (form, wrap) => (value, name) => {
  value ??= new Numeral("0");
  need(value instanceof Numeral && form.test(value.digits), `${name} must be a whole number`);
  const n = BigInt(value.digits);
  need(wrap(64, n) === n, `${name} is out of range`);
  return n;
};

export const uint = whole64(/^\d{1,20}$/, BigInt.asUintN);
export const int = whole64(/^-?\d{1,19}$/, BigInt.asIntN);

/** @template T @param {Shape<T>} shape @returns {Shape<T | undefined>} */
export const optional = (shape) => (value, name) => (value === undefined || value === null ? undefined : shape(value, name));

/** @template T @param {Shape<T>} shape @returns {Shape<T[]>} */
export const list = (shape) => (value, name) => {
  value ??= [];
  need(Array.isArray(value), `${name} must be an array`);
  return value.map((item) => shape(item, `an item of ${name}`));
};

/** @type {Shape<Members>} */
export const members = (value, name) => {
  value ??= new Members();
  need(value instanceof Members, `${name} must be an object`);
  return value;
};

/**
 * An object that others may extend, such as a JOSE header.
 * @template {Record<string, Shape<unknown>>} S
 * @param {S} shapes
 * @returns {Shape<{[K in keyof S]: ReturnType<S[K]>}>}
 */
export const openObject = (shapes) => (value, name) => {
  const found = members(value, name);
  const read = Object.entries(shapes).map(([member, shape]) => [member, shape(found.get(member), `member ${quote(member)}`)]);
  return Object.fromEntries(read);
};

/**
 * An object with no members but these.
 * @template {Record<string, Shape<unknown>>} S
 * @param {S} shapes
 * @returns {Shape<{[K in keyof S]: ReturnType<S[K]>}>}
 */
export const object = (shapes) => (value, name) => {
  for (const member of members(value, name).keys()) need(Object.hasOwn(shapes, member), `unknown member ${quote(member)}`);
  return openObject(shapes)(value, name);
};

/** @template T @param {Bytes} bytes @param {Shape<T>} shape */
export const readJSON = (bytes, shape) => shape(parseJSON(bytes), "the JSON value");
