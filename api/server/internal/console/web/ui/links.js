// Links within the console. Names go into them only encoded, after a fixed start.

import { queryString } from "../api.js";
import { h } from "./dom.js";
import { code, sentence, short } from "./format.js";
import { badge } from "./parts.js";
/** @import { Parameters } from "../api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Tone } from "./parts.js" */

/** @param {string} page @param {string | number | bigint} [name] @param {Parameters} [query] */
export const href = (page, name = "", query = {}) => `#/${page}${name === "" ? "" : "/" + encodeURIComponent(String(name))}${queryString(query)}`;

/** @param {string} to @param {...Child} text */
export const link = (to, ...text) => h("a", { href: to }, ...text);

/** @param {string} to @param {string} text */
export const linkButton = (to, text) => h("a", { href: to, class: "button" }, text);

/** @param {Parameters} query */
export const searchFor = (query) => href("search", "", query);

/** @param {number | bigint} index @param {string} [text] */
export const entryLink = (index, text = `entry ${index}`) => h("a", { href: href("entries", index), class: "whole" }, text);

/** @param {string | undefined} name A member or one of its subjects. */
export const who = (name) => name && link(href(name.includes("/") ? "subjects" : "members", name), name);

/** @param {string | undefined} id */
export const keyLink = (id) => id && link(href("keys", id), short(id));

/** @param {string} topic */
export const topicLink = (topic) => link(searchFor({ topic }), code(topic));

/** @param {number | bigint | undefined} id */
export const agreementLink = (id) => (id ? link(href("agreements", id), `agreement ${id}`) : undefined);

/** @type {[Tone, string[]][]} */
const tones = [
  ["good", ["good", "ok", "permit", "active", "passed"]],
  ["info", ["offered", "countered", "requested", "scheduled", "open"]],
  ["warn", ["suspended", "exhausted", "not-yet-valid"]],
  ["plain", ["unsigned", "withdrawn", "terminated", "replaced", "expired", "rejected"]],
];

/** Whatever is not known to be fine, such as a refusal's code, is shown as bad. @param {string} state @returns {Tone} */
export const toneOf = (state) => tones.find(([, states]) => states.includes(state))?.[0] ?? "bad";

/** @param {string} state */
export const stateBadge = (state) => badge(sentence(state), toneOf(state));
