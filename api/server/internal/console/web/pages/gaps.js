import { get, now } from "../api.js";
import { h } from "../ui/dom.js";
import { counted, number, sentence } from "../ui/format.js";
import { topicLink, who } from "../ui/links.js";
import { entryColumn, entryTable, filters, longTable, narrowed, periodFields } from "../ui/lists.js";
import { badge, card, empty, figures, heading, later, remark } from "../ui/parts.js";
/** @import { Range, Stream, Visit } from "../model.js" */
/** @import { Column } from "../ui/parts.js" */

const fields = [{ name: "topic", label: "Topic or pattern", hint: "factory/#" }, { name: "observer", label: "Observer" }, ...periodFields];
const day = 86400000;

/** @param {Range[]} [all] */
const ranges = (all = []) => all.slice(0, 8).map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(", ") + (all.length > 8 ? ", …" : "");

/** @type {Column<Stream>[]} */
const layout = [
  ["Topic", (s) => topicLink(s.topic)],
  ["Publisher", (s) => who(s.subject)],
  ["Observer", (s) => who(s.observer)],
  ["Numbers", (s) => `${s.first}–${s.last}`, "tight"],
  ["Missing", (s) => (s.missing ? [badge(`${number(s.missing)} missing`, "bad"), h("small", {}, ranges(s.gaps))] : badge("None", "good"))],
  ["Repeated", (s) => s.repeats > 0 && [badge(counted(s.repeats, "repeat"), "warn"), h("small", {}, ranges(s.repeated))]],
];

/** @param {Visit} visit */
export function gapsPage({ query }) {
  const asked = narrowed(fields, query);
  // A report reads every message in its period, so it is not run on the whole log unasked.
  if (Object.keys(asked).length === 0) asked.since = new Date(now() - day).toJSON().slice(0, 16) + ":00Z";
  const { observer, since, until } = asked;
  return [
    heading("Gaps", "Publishers number what they sign, so a number that no observer logged is a message that went missing."),
    filters("gaps", fields, asked),
    later(() => report(asked)),
    card("Observers' notices", entryTable({ kind: "notice", observer, since, until },
      empty("No notices in this period", "A tap logs when it starts, when it stops and when it may have missed something."),
      [entryColumn.index, entryColumn.logged, ["Observer", (e) => who(e.observer)], ["Event", (e) => sentence(e.event ?? ""), "tight"], ["Detail", (e) => e.detail]], 20)),
  ];
}

/** @param {Record<string, string>} asked */
async function report(asked) {
  const { items } = await get("gaps", asked);
  items.sort((a, b) => b.missing - a.missing || b.repeats - a.repeats);
  /** @param {"seen" | "missing" | "repeats" | "unchecked"} what */
  const total = (what) => items.reduce((sum, stream) => sum + stream[what], 0);
  const streams = longTable(layout, items,
    empty("No signed messages in this period", "Unsigned messages have no numbers, so only observers' notices can show that some were lost."));
  return [
    items.length > 0 && figures([
      ["Missing", number(total("missing")), `In ${counted(items.filter((s) => s.missing).length, "stream")}`, total("missing") ? "bad" : "good"],
      ["Repeated", number(total("repeats")), "One number, logged twice", total("repeats") ? "warn" : undefined],
      ["Sightings", number(total("seen")), `In ${counted(items.length, "stream")}`],
      ["Signatures unchecked", number(total("unchecked")), "A forgery could hide a gap"],
    ]),
    card("Streams", streams, items.length > 0 && remark("A stream is one run of one publisher on one topic, as one observer saw it. Nothing shows what followed its last number.")),
  ];
}
