import { Malformed, need } from "./verdict.js";

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

/** @param {string} text @returns {Bytes} */
export const utf8 = (text) => new TextEncoder().encode(text);

/** @param {Bytes} bytes @param {string} [encoding] */
export function decodeText(bytes, encoding = "utf-8") {
  try {
    return new TextDecoder(encoding, { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    throw new Malformed(`it is not ${encoding.toUpperCase()} text`);
  }
}

/** Returns a string with one character for each byte. @param {Bytes} bytes */
export function toChars(bytes) {
  let chars = "";
  for (let at = 0; at < bytes.length; at += 8192) {
    chars += Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + 8192));
  }
  return chars;
}

/** @param {string} chars @returns {Bytes} */
export function fromChars(chars) {
  const bytes = new Uint8Array(chars.length);
  for (let at = 0; at < chars.length; at++) bytes[at] = chars.charCodeAt(at);
  return bytes;
}

/** @param {...(Bytes | number[])} parts @returns {Bytes} */
export function concat(...parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

/** @param {Bytes} a @param {Bytes} b */
export const equal = (a, b) => a.length === b.length && a.every((byte, at) => byte === b[at]);

/** @param {Bytes} bytes */
export const toHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {string} digits @returns {Bytes} */
export function fromHex(digits) {
  need(digits.length % 2 === 0 && !/[^0-9a-f]/i.test(digits), "it is not hexadecimal");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/** @param {Bytes} bytes Big-endian. */
export const toBigInt = (bytes) => BigInt("0x0" + toHex(bytes));

/** @param {bigint} n @param {number} length */
export const fromBigInt = (n, length) => fromHex(n.toString(16).padStart(2 * length, "0"));

/** @param {Bytes} bytes */
export const toBase64 = (bytes) => btoa(toChars(bytes));

/** @param {Bytes} bytes */
export const toBase64URL = (bytes) => toBase64(bytes).replaceAll("=", "").replaceAll("+", "-").replaceAll("/", "_");

/** Takes either alphabet, with or without padding and spare bits. @param {string} text */
export function fromAnyBase64(text) {
  try {
    return fromChars(atob(text.replaceAll("-", "+").replaceAll("_", "/")));
  } catch {
    throw new Malformed("it is not base64");
  }
}

/** Accepts only the one spelling that bytes have. @param {string} text */
export function fromBase64(text) {
  const bytes = fromAnyBase64(text);
  need(toBase64(bytes) === text, "it is not base64");
  return bytes;
}

/** Accepts only the one spelling that bytes have. @param {string} text @param {string} what */
export function fromBase64URL(text, what) {
  const fault = `${what} is not base64url without padding, spaces or line ends`;
  need(text.length % 4 !== 1 && !/[^\w-]/.test(text), fault);
  const bytes = fromAnyBase64(text);
  need(toBase64URL(bytes) === text, fault);
  return bytes;
}

/** @param {string} name @param {Bytes} bytes @returns {Promise<Bytes>} */
export const hash = async (name, bytes) => new Uint8Array(await crypto.subtle.digest(name, bytes));

/** @param {...(Bytes | number[])} parts */
export const sha256 = (...parts) => hash("SHA-256", concat(...parts));

/**
 * Reads a file as an editor or Windows may have saved it. It is never used on a
 * message, whose bytes are what they are.
 * @param {Bytes} bytes
 */
export function cleanText(bytes) {
  const text = decodeText(bytes, encodingOf(bytes));
  need(!text.includes("\0"), "it is not UTF-8 or UTF-16 text");
  return text.replace(/^\ufeff+/, "").replace(/\r\n?/g, "\n");
}

/** UTF-16 shows by its mark, or by the zeros in two leading ASCII characters. @param {Bytes} bytes */
function encodingOf(bytes) {
  const zeros = Array.from(bytes.subarray(0, 4), (byte) => (byte ? "x" : "0")).join("");
  const mark = toHex(bytes.subarray(0, 2));
  if (mark === "fffe" || zeros === "x0x0") return "utf-16le";
  if (mark === "feff" || zeros === "0x0x") return "utf-16be";
  return "utf-8";
}
