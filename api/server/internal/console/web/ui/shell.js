import { unseen } from "./dom.js";

/** Returns a word as a POSIX shell must be given it, for it to stay that one word. @param {string} word */
function quote(word) {
  if (/^[\w@%+:,./-][\w@%+:,./=-]*$/.test(word)) return word;
  // Some shells obey a backslash even between single quotes, so it goes outside them.
  if (word.search(unseen) < 0 && !/[\n\t]/.test(word)) return `'${word.replace(/['\\]/g, "'\\$&'")}'`;
  // A terminal would act on what is pasted before the shell saw it, so those bytes are spelt out.
  const spelt = Array.from(new TextEncoder().encode(word), (byte) =>
    /[\w /.-]/.test(String.fromCharCode(byte)) ? String.fromCharCode(byte) : "\\" + byte.toString(8).padStart(3, "0"));
  return `$'${spelt.join("")}'`;
}

/**
 * Returns a foil command. Only its name is taken as it is: flags' values and
 * operands may be anyone's text, and none can become a flag or more than one word.
 * @param {string} name
 * @param {(string | number)[]} [operands]
 * @param {Record<string, string | number | undefined>} [flags] Those without a value are left out.
 */
export function foil(name, operands = [], flags = {}) {
  const words = operands.map(String);
  const options = Object.entries(flags).filter(([, value]) => value)
    .map(([flag, value]) => `--${flag}${String(value).startsWith("-") ? "=" : " "}${quote(String(value))}`);
  const rest = words.some((word) => word.startsWith("-")) ? [...options, "--", ...words.map(quote)] : [...words.map(quote), ...options];
  return ["foil", name, ...rest].join(" ");
}
