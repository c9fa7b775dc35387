import { h } from "./dom.js";
import { counted, number, utc } from "./format.js";
import { searchFor } from "./links.js";
import { folded, table } from "./parts.js";
/** @import { Parameters } from "../api.js" */
/** @import { Counts, Tally } from "../model.js" */
/** @import { Column, Tone } from "./parts.js" */

/** @typedef {{name: string, tone: Tone, of: (tally: Tally) => number}} Series */

/** @type {Series[]} */
export const allEntries = [{ name: "Entries", tone: "info", of: ({ count }) => count }];

/** Needs counts by outcome. @type {Series[]} */
export const byStanding = [
  { name: "Signed, key good", tone: "info", of: ({ by }) => by?.good ?? 0 },
  { name: "Unsigned", tone: "plain", of: ({ by }) => by?.unsigned ?? 0 },
  { name: "Key not good", tone: "bad", of: ({ count, by }) => count - (by?.good ?? 0) - (by?.unsigned ?? 0) },
];

/** Returns a round, even number that is at least n. @param {number} n */
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, n)));
  return power * ([2, 4, 6, 8].find((factor) => factor * power >= n) ?? 10);
}

/**
 * Stacked bars over time. A bar leads to its entries, and the table beneath says
 * the same to a keyboard or a screen reader.
 * @param {Counts} counts @param {Series[]} series @param {Parameters} query What was counted.
 */
export function chart(counts, series, query) {
  const { buckets } = counts;
  const top = roundUp(Math.max(...buckets.map(({ count }) => count)));
  /** @param {Counts["buckets"][number]} bucket */
  const search = (bucket) => searchFor({ ...query, since: bucket.start, until: bucket.end });
  const bars = buckets.map((bucket) =>
    h("a", { href: search(bucket), tabindex: -1, title: `${utc(bucket.start)} UTC: ${counted(bucket.count, "entry", "entries")}` },
      series.filter(({ of }) => of(bucket) > 0).map(({ tone, of }) => {
        const part = h("span", { class: tone });
        part.style.height = `${(100 * of(bucket)) / top}%`;
        return part;
      })));
  const ends = [buckets[0]?.start ?? 0, buckets.at(-1)?.end ?? 0].map(utc);
  const sameDay = ends[0]?.slice(0, 10) === ends[1]?.slice(0, 10);

  /** @type {Column<Counts["buckets"][number]>[]} */
  const layout = series.map(({ name, of }) => [name, (bucket) => number(of(bucket)), "numeric"]);
  layout.unshift(["From, UTC", (bucket) => h("a", { href: search(bucket) }, utc(bucket.start))]);
  return h("figure", { class: "chart" },
    h("div", { "class": "plot", "aria-hidden": "true" },
      h("div", { class: "scale" }, [top, top / 2, 0].map((n) => h("span", {}, n.toLocaleString("en", { notation: "compact" })))),
      h("div", { class: "bars" }, bars),
      h("div", { class: "axis" }, h("span", {}, ends[0]), h("span", {}, ends[1]?.slice(sameDay ? 11 : 0), " UTC"))),
    h("figcaption", {},
      h("ul", { class: "legend" }, series.map(({ name, tone, of }) => h("li", { class: tone }, name, " ", h("strong", {}, number(of(counts)))))),
      folded("As a table", table(layout, buckets.filter(({ count }) => count > 0)))));
}
