import { h } from "./dom.js";

/** @param {number | bigint | undefined} n */
export const number = (n) => (n ?? 0).toLocaleString("en");

/** @param {number | bigint} n @param {string} one @param {string} [many] */
export const counted = (n, one, many = one + "s") => `${number(n)} ${Number(n) === 1 ? one : many}`;

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"]];
  const [size, name] = units.find(([length]) => seconds % length === 0) ?? [1, "second"];
  return counted(seconds / size, name);
}

/** @param {number} milliseconds */
export function ago(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 2) return "just now";
  const unit = [86400, 3600, 60].find((length) => seconds >= 2 * length) ?? 1;
  return duration(seconds - (seconds % unit)) + " ago";
}

/** Every time is shown in UTC, so that all parties read the same. @param {string | number} when */
export const utc = (when) => new Date(when).toJSON()?.slice(0, -5).replace("T", " ") ?? "out of range";

/** @param {string | number | undefined} when @param {string} [zone] Leave it out where a heading gives it. */
export const time = (when, zone = " UTC") => when !== undefined && h("time", { datetime: new Date(when).toJSON() }, utc(when) + zone);

const yearFirst = /^(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?)(?:[T ]+(\d\d?):(\d\d)(?::(\d\d)(\.\d{1,3})?)? *(?:Z|UTC|([+-](?:[01]\d|2[0-3])):?([0-5]\d))?)?)?$/i;

/** Returns RFC 3339 for a month, a day or a time, which is in UTC unless it has an offset. Only the year may come first. @param {string} text */
export function readTime(text) {
  const [matched, year, month = "", day = "1", hour = "0", minute = "00", second = "00", fraction = "", hours, minutes] = yearFirst.exec(text.trim()) ?? [];
  const spelt = `${year}-${month.padStart(2, "0")}-${day.padStart(2, "0")}T${hour.padStart(2, "0")}:${minute}:${second}`;
  // Date would take 30 February for a day in March.
  if (!matched || !new Date(spelt + "Z").toJSON()?.startsWith(spelt)) return undefined;
  return new Date(spelt + fraction + (hours ? `${hours}:${minutes}` : "Z")).toJSON().replace(".000", "");
}

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** Shows the start of a digest or a key's id. @param {string} id */
export const short = (id) => h("code", { title: id }, id.slice(0, 10) + "…");

/** @param {string} words Joined by hyphens or underscores. */
export const sentence = (words) => words.charAt(0).toUpperCase() + words.slice(1).replace(/[-_]/g, " ");
