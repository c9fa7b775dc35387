import { get, now, Problem } from "../api.js";
import { keyState } from "../model.js";
import { h } from "../ui/dom.js";
import { code, sentence, time } from "../ui/format.js";
import { entryLink, href, keyLink, linkButton, searchFor, stateBadge, who } from "../ui/links.js";
import { longTable } from "../ui/lists.js";
import { badge, card, columns, command, empty, facts, folded, heading, notice, remark, source, table, timeline } from "../ui/parts.js";
import { foil } from "../ui/shell.js";
import { ownerOf } from "../verify/names.js";
/** @import { Happening, Key, Subject, Visit } from "../model.js" */
/** @import { Column } from "../ui/parts.js" */

/** @param {string[]} [all] */
const badges = (all = []) => all.flatMap((text) => [badge(text), " "]);

/** @param {Record<string, string>} [all] */
export const attributeBadges = (all = {}) => badges(Object.entries(all).map(([name, value]) => `${name}: ${value}`));

/** @param {Subject} subject */
const scopeOf = ({ scope }) => scope?.map((pattern) => h("div", {}, code(pattern))) ?? "No limit";

/** @param {Happening} happening */
export const whenAndWho = ({ time: when, by, index, reason }) => [time(when), by ? [" by ", who(by)] : "", " · ", entryLink(index), reason && h("q", {}, reason)];

export async function membersPage() {
  const { items } = await get("members");
  return [
    heading("Members", "The organisations on this ledger. Their roles and attributes were certified by vote."),
    card("", table([
      ["Member", (m) => who(m.name)],
      ["Status", (m) => stateBadge(m.status)],
      ["Roles", (m) => badges(m.roles)],
      ["Attributes", (m) => attributeBadges(m.attributes)],
      ["Since", (m) => entryLink(m.since, m.since ? undefined : "the founding"), "tight"],
    ], items)),
  ];
}

/** @param {Visit} visit */
export async function memberPage({ name, viewer }) {
  const member = (await get("members")).items.find((m) => m.name === name);
  if (!member) throw new Problem("not-found", `there is no member ${name}`);
  const [{ items: [, ...subjects] }, { items: keys }] = await Promise.all([get("subjects", { member: name }), get("keys", { subject: name })]);
  /** @type {Column<Subject>[]} */
  const layout = [["Subject", (s) => who(s.name)], ["Roles", (s) => badges(s.roles)], ["May sign for", scopeOf]];
  const none = empty("No subjects yet", "A subject is a device, a program or a person with keys of its own.",
    viewer.member === name && command("", foil("key register", ["KEY-FILE"], { subject: `${name}/NAME` })));
  return [
    heading(name, [stateBadge(member.status), " ", badges(member.roles), attributeBadges(member.attributes)],
      linkButton(searchFor({ member: name }), "Entries"), linkButton(href("agreements", "", { party: name }), "Agreements"), linkButton(href("reputation", name), "Reputation")),
    card("Subjects", longTable(layout, subjects, none)),
    columns([card("Its own keys", keyTable(keys))], [card("Key history", keyHistory(keys))]),
  ];
}

/** @param {Visit} visit */
export async function subjectPage({ name }) {
  const [{ items: subjects }, { items: keys }] = await Promise.all([get("subjects", { member: ownerOf(name) }), get("keys", { subject: name })]);
  const subject = subjects.find((s) => s.name === name);
  if (!subject) throw new Problem("not-found", `there is no subject ${name}`);
  return [
    heading(name, ["A subject of ", who(ownerOf(name)), "."], linkButton(searchFor({ subject: name }), "Entries"), linkButton(href("decisions", "", { subject: name }), "Decisions")),
    columns(
      [card("Keys", keyTable(keys)), card("Rights", facts([["Roles", subject.roles ? badges(subject.roles) : "None"], ["May sign for", scopeOf(subject)]]))],
      [card("Key history", keyHistory(keys))],
    ),
  ];
}

/** @param {Visit} visit */
export async function keyPage({ name, viewer }) {
  const { key } = await get("keys/{id}", { id: name });
  const compromised = key.revoked?.compromised_since;
  const actions = viewer.member === key.member && !compromised && card("What you can do",
    !key.revoked && command("Revoke it", foil("key revoke", [key.id])),
    command("Report it stolen, from a time", foil("key revoke", [key.id], { "compromised-since": "TIME" })),
    remark(`Run these with an admin key of ${key.member}. A revocation is for ever.`));
  return [
    heading(`Key of ${key.subject}`, stateBadge(keyState(key, now())), linkButton(searchFor({ key: key.id }), "Entries")),
    compromised && notice("bad", "What this key signed from ", time(compromised), " on is in doubt, even if the ledger found the key good at the time."),
    columns([card("Key", facts([
      ["Id", code(key.id)],
      ["Subject", who(key.subject)],
      ["Type", key.public.crv ?? key.public.kty],
      ["Purposes", badges(key.purposes)],
      ["Valid from", time(key.not_before)],
      ["Valid until", time(key.not_after) || (!key.revoked && "It is revoked or replaced")],
      ["Replaces", keyLink(key.replaces)],
      ["Replaced by", keyLink(key.replaced_by)],
      ["Proof", entryLink(key.index)],
    ]), folded("Public key", source(key.public))), actions], [card("History", keyHistory([key]))]),
  ];
}

/** @param {Key[]} keys */
function keyTable(keys) {
  if (keys.length === 0) return empty("No keys", "Without one it can sign nothing, though it may sign in through its member's identity provider.");
  return table([
    ["Key", (k) => keyLink(k.id), "tight"],
    ["Status", (k) => stateBadge(keyState(k, now()))],
    ["Type", (k) => k.public.crv ?? k.public.kty, "tight"],
    ["Purposes", (k) => k.purposes.join(", ")],
    ["Until, UTC", (k) => time(k.revoked?.time ?? k.not_after, "")],
  ], keys.toSorted((a, b) => b.index - a.index));
}

/** @param {Key[]} keys */
function keyHistory(keys) {
  const events = keys.flatMap((key) => key.history.map((happening) => ({ ...happening, key }))).sort((a, b) => b.index - a.index || b.key.index - a.key.index);
  if (events.length === 0) return remark("Nothing yet.");
  return timeline(events.map((e) => ({
    tone: e.event === "registered" ? "good" : e.event === "rotated" ? "info" : "bad",
    title: [h("strong", {}, sentence(e.event)), " ", keys.length > 1 && keyLink(e.key.id)],
    detail: whenAndWho(e),
  })));
}
