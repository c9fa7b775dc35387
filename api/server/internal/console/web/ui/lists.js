// Lists of the log's entries, and the forms that narrow them.

import { get } from "../api.js";
import { fill, h } from "./dom.js";
import { counted, readTime, sentence, time } from "./format.js";
import { entryLink, href, link, who } from "./links.js";
import { badge, later, messageOf, remark, table } from "./parts.js";
/** @import { Parameters } from "../api.js" */
/** @import { Entry, Page } from "../model.js" */
/** @import { Child } from "./dom.js" */
/** @import { Column } from "./parts.js" */

/** Every kind but the statements that head batches, which say little to people. */
export const usualKinds = "message,notice,decision,statement,agreement,key,genesis,handover,seal";

/** The ledger never sees a signature, so the most that it says of a message is that the key was good. @param {Entry} e */
function outcomeBadge({ kind, outcome }) {
  if (!outcome) return undefined;
  if (outcome === "unsigned") return badge("Unsigned");
  const fine = { good: "Key good", ok: "Accepted", permit: "Permitted" }[outcome];
  if (fine) return badge(fine, "good");
  return badge(kind === "decision" ? "Denied" : kind === "message" ? sentence(outcome) : "Refused", "bad");
}

/** @satisfies {Record<string, Column<Entry>>} */
export const entryColumn = {
  index: ["Entry", (e) => entryLink(e.index, String(e.index)), "tight"],
  logged: ["Logged, UTC", (e) => time(e.logged, ""), "tight"],
  kind: ["Kind", (e) => sentence(e.kind), "tight"],
  summary: ["What", (e) => (e.topic ? h("code", {}, e.topic) : e.summary)],
  by: ["By", (e) => who(e.signer ?? e.observer)],
  outcome: ["Outcome", outcomeBadge, "tight"],
};

/** @type {Column<Entry>[]} */
export const entryLayout = Object.values(entryColumn);

/**
 * A table that grows a page at a time.
 * @template Row
 * @param {Column<Row>[]} layout @param {(next: number | undefined) => Promise<Page<Row>>} load @param {Child} none
 */
export const pagedTable = (layout, load, none) => later(async () => {
  let { items: rows, next } = await load(undefined);
  if (!next) return rows.length > 0 ? table(layout, rows) : none;
  const place = h("div");
  const status = h("span", { role: "status" });
  const more = h("button", { type: "button" }, "Show more");
  function draw() {
    fill(place, rows.length > 0 && table(layout, rows));
    fill(status, next ? `${counted(rows.length, "row")} so far` : `${counted(rows.length, "row")}, and no more`);
    more.hidden = !next;
  }
  more.addEventListener("click", async () => {
    if (place.ariaBusy) return;
    place.ariaBusy = "true";
    try {
      const page = await load(next);
      [rows, next] = [[...rows, ...page.items], page.next];
      draw();
    } catch (error) {
      fill(status, messageOf(error));
    }
    place.ariaBusy = null;
  });
  draw();
  return [place, h("footer", { class: "paging" }, remark(status), more)];
});

/** A table of rows that are all in hand, and may be too many to draw at once. @template Row @param {Column<Row>[]} layout @param {Row[]} rows @param {Child} none */
export const longTable = (layout, rows, none) =>
  pagedTable(layout, async (from = 0) => ({ items: rows.slice(from, from + 100), next: from + 100 < rows.length ? from + 100 : undefined }), none);

/** Returns the newest entries that a query selects. A node may answer with short pages, and then this asks on. @param {Parameters} query @param {number} limit */
export async function newest(query, limit) {
  const page = await get("entries", { ...query, newest: true, limit });
  for (let tries = 0; tries < 8 && page.next && page.items.length < limit; tries++) {
    const { items, next } = await get("entries", { ...query, newest: true, to: page.next, limit: limit - page.items.length });
    Object.assign(page, { items: [...page.items, ...items], next });
  }
  return page;
}

/** @param {Parameters} query @param {Child} none @param {Column<Entry>[]} [layout] @param {number} [limit] */
export const entryTable = (query, none, layout = entryLayout, limit = 50) => pagedTable(layout, (to) => newest({ ...query, to }, limit), none);

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string} [hint]
 * @property {Record<string, string>} [choices] Labels by value.
 * @property {boolean} [time]
 * @property {boolean} [rare] It is folded away unless it is set.
 */

/** @type {Field[]} */
export const periodFields = [{ name: "since", label: "From, UTC", time: true }, { name: "until", label: "Before, UTC", time: true }];

/** A browser's own control would demand the time of day, and order the date unlike the rest of the page. @param {string} name @param {string} value */
function timeInput(name, value) {
  const input = h("input", { name, value: readTime(value)?.replace("T", " ").replace(/( 00:00:00|:00)?Z$/, "") ?? value, placeholder: "YYYY-MM-DD hh:mm" });
  const check = () => input.setCustomValidity(!input.value.trim() || readTime(input.value) ? "" : "Give a date with the year first, like 2026-03-31 or 2026-03-31 14:30.");
  input.addEventListener("input", check);
  check();
  return input;
}

/** @param {Field} field @param {string} value */
function control({ name, hint, choices, time: isTime }, value) {
  if (isTime) return timeInput(name, value);
  if (!choices) return h("input", { name, value, placeholder: hint, spellcheck: "false", autocapitalize: "off" });
  const all = { ...choices, ...(!Object.hasOwn(choices, value) && { [value]: value }) };
  return h("select", { name }, Object.entries(all).map(([choice, label]) => h("option", { value: choice, selected: choice === value }, label)));
}

/** Returns the part of a query that a form has fields for. @param {Field[]} fields @param {Record<string, string>} query */
export const narrowed = (fields, query) => Object.fromEntries(fields.flatMap(({ name }) => (query[name] ? [[name, query[name]]] : [])));

/** A form whose values live in the address, so that a search can be kept and passed on. @param {string} page @param {Field[]} fields @param {Record<string, string>} query */
export function filters(page, fields, query) {
  /** @param {Field[]} some */
  const group = (some) => h("div", { class: "fields" }, some.map((field) => h("label", {}, field.label, control(field, query[field.name] ?? ""))));
  const rare = fields.filter((field) => field.rare);
  const form = h("form", { class: "card filters", role: "search" }, group(fields.filter((field) => !field.rare)), h("footer", {},
    rare.length > 0 && h("details", { open: rare.some(({ name }) => query[name]) }, h("summary", {}, "More filters"), group(rare)),
    h("div", { class: "actions" }, Object.keys(narrowed(fields, query)).length > 0 && link(href(page), "Clear"), h("button", { class: "primary" }, "Search"))));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const given = new FormData(form);
    const values = fields.map(({ name, time: isTime }) => {
      const value = String(given.get(name)).trim();
      return [name, isTime ? readTime(value) : value];
    });
    const before = location.hash;
    location.hash = href(page, "", Object.fromEntries(values));
    if (location.hash === before) dispatchEvent(new HashChangeEvent("hashchange"));
  });
  return form;
}
