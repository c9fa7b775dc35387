// The pieces that pages are made of.

import { fill, h, icon } from "./dom.js";
/** @import { Child } from "./dom.js" */

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @param {string} title @param {Child} [lead] @param {...Child} actions */
export const heading = (title, lead, ...actions) =>
  h("header", { class: "heading" }, h("div", {}, h("h1", { tabindex: -1 }, title), lead && h("p", {}, lead)), h("div", { class: "actions" }, ...actions));

/** @param {string | [title: string, aside: Child]} title @param {...Child} content */
export function card(title, ...content) {
  const [name, aside] = typeof title === "string" ? [title] : title;
  return h("section", { class: "card" }, name && h("header", {}, h("h2", {}, name), aside && h("div", { class: "aside" }, aside)), ...content);
}

/** @param {Child[]} wide @param {Child[]} narrow */
export const columns = (wide, narrow) => h("div", { class: "columns" }, h("div", { class: "stack" }, ...wide), h("div", { class: "stack" }, ...narrow));

/** @param {Child} text @param {Tone} [tone] */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @param {...Child} text */
export const remark = (...text) => h("p", { class: "remark" }, ...text);

/** @param {Tone} tone @param {...Child} text */
export const notice = (tone, ...text) => h("div", { class: `notice ${tone}`, role: tone === "bad" && "alert" }, ...text);

/** @param {"good" | "warn" | "bad"} tone @param {string} title @param {Child} detail */
export const banner = (tone, title, detail) =>
  h("div", { class: `banner ${tone}` }, h("span", { class: "mark" }, icon(tone)), h("div", {}, h("strong", {}, title), h("p", {}, detail)));

/** @param {string} title @param {...Child} advice */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), ...advice.map((line) => (typeof line === "string" ? h("p", {}, line) : line)));

/** Rows without a value are left out. @param {[name: string, value: Child][]} rows */
export const facts = (rows) =>
  h("dl", { class: "facts" }, rows.filter(([, value]) => value && !(Array.isArray(value) && value.length === 0))
    .map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** @param {[name: string, value: Child, detail?: Child, tone?: Tone][]} all */
export const figures = (all) =>
  h("dl", { class: "figures" }, all.map(([name, value, detail, tone]) =>
    h("div", {}, h("dt", {}, name), h("dd", { class: `figure ${tone ?? ""}` }, value), h("dd", {}, detail))));

/** @template Row @typedef {[title: string, cell: (row: Row) => Child, style?: "numeric" | "tight"]} Column */

/** On a narrow screen each row becomes a list, with the titles as labels. @template Row @param {Column<Row>[]} layout @param {Row[]} rows */
export const table = (layout, rows) =>
  h("div", { class: "table" }, h("table", {},
    h("thead", {}, h("tr", {}, layout.map(([title, , style]) => h("th", { scope: "col", class: style }, title)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, layout.map(([title, cell, style]) => h("td", { "data-label": title, class: style }, h("div", {}, cell(row)))))))));

/** @param {number} part @param {number} whole @param {string} label @param {Tone} [tone] */
export function meter(part, whole, label, tone = "info") {
  const bar = h("span", { class: tone });
  bar.style.width = `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`;
  return h("span", { class: "meter", role: "img", "aria-label": label }, bar);
}

/** @param {{title: Child, detail: Child, tone?: Tone}[]} events */
export const timeline = (events) =>
  h("ol", { class: "timeline" }, events.map(({ title, detail, tone }) => h("li", { class: tone ?? "plain" }, h("div", {}, title), remark(detail))));

/** A command to copy. The console holds no key, so it can only say what to run. @param {string} purpose @param {string} line */
export function command(purpose, line) {
  // A line must not break between the dashes of a flag.
  const text = h("code", {}, line.split(/(?<= )(--[\w-]+)/).map((part, i) => (i % 2 ? h("span", { class: "whole" }, part) : part)));
  const copy = h("button", { "type": "button", "aria-live": "polite", "title": "Copy the command" }, "Copy");
  copy.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(line);
      fill(copy, "Copied");
    } catch {
      getSelection()?.selectAllChildren(text);
      fill(copy, "Selected");
    }
    setTimeout(() => fill(copy, "Copy"), 2000);
  });
  return h("div", { class: "command" }, purpose && h("p", {}, purpose), h("div", {}, text, copy));
}

/** @param {unknown} value Text, or what is to be shown as JSON. */
export const source = (value) => h("pre", { tabindex: 0 }, typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** @param {string} title @param {...Child} content */
export const folded = (title, ...content) => h("details", {}, h("summary", {}, title), ...content);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** Is a place for content that takes time, and may fail without spoiling the rest of the page. @param {() => Promise<Child>} load */
export function later(load) {
  const place = h("div", { class: "later" });
  async function attempt() {
    fill(place, remark("Loading…")).setAttribute("aria-busy", "true");
    try {
      fill(place, await load());
    } catch (error) {
      fill(place, notice("bad", h("p", {}, messageOf(error)), h("button", { type: "button", onclick: attempt }, "Try again")));
    }
    place.removeAttribute("aria-busy");
  }
  attempt();
  return place;
}
