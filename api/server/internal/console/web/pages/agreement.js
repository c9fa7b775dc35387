import { get, now } from "../api.js";
import { agreementEnd, agreementState, awaits, isMetered, isOver, quotaOf, rangeSize } from "../model.js";
import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { code, counted, duration, number, sentence, time, utc } from "../ui/format.js";
import { agreementLink, entryLink, href, linkButton, searchFor, stateBadge, topicLink, who } from "../ui/links.js";
import { badge, card, columns, command, empty, facts, figures, heading, later, meter, notice, remark, source, table, timeline } from "../ui/parts.js";
import { foil } from "../ui/shell.js";
import { sha256, toHex, utf8 } from "../verify/bytes.js";
import { canonical, parseJSON } from "../verify/json.js";
import { attributeBadges, whenAndWho } from "./members.js";
/** @import { Agreement, Books, Dispute, Terms, Visit } from "../model.js" */
/** @import { Tone } from "../ui/parts.js" */

/** How many pages of an agreement's books are read. Each is about 1 MiB. */
const maxPages = 8;

/** @type {Record<string, [string, Tone]>} */
const events = {
  "offer": ["Offered", "info"], "counter": ["Countered", "info"], "amend": ["Amendment proposed", "info"], "accept": ["Accepted", "good"],
  "reject": ["Rejected", "bad"], "withdraw": ["Withdrawn", "plain"], "suspend": ["Suspended", "warn"], "resume": ["Resumed", "good"],
  "terminate": ["Terminated", "bad"], "top-up": ["Topped up", "good"], "dispute": ["Disputed", "warn"], "close": ["Settled", "plain"],
};

/** @param {string} id */
async function readBooks(id) {
  const books = await get("agreements/{id}/books", { id });
  for (let pages = 1; books.next && pages < maxPages; pages++) {
    const { history = [], disputes = [], received = [], next } = await get("agreements/{id}/books", { id, from: books.next });
    Object.assign(books, { history: history.concat(books.history ?? []), disputes: disputes.concat(books.disputes ?? []), received: received.concat(books.received ?? []), next });
  }
  return books;
}

/** @param {Visit} visit */
export async function agreementPage({ name, viewer }) {
  const books = await readBooks(name);
  const a = books.agreement;
  const amendment = a.pending?.amendment;
  const history = (books.history ?? []).toSorted((x, y) => y.index - x.index).map((happening) => {
    const [title, tone] = events[happening.event] ?? [sentence(happening.event), "plain"];
    return { title: h("strong", {}, title), tone, detail: whenAndWho(happening) };
  });
  const actions = await commands(books, viewer.member);
  return [
    heading(a.terms.purpose,
      [stateBadge(agreementState(a, now())), ` ${a.version ? "Agreement" : "Offer"} ${a.id}, from `, who(a.provider), " to ", who(a.consumer) ?? "any member that qualifies"],
      a.entry ? [linkButton(href("entries", a.entry), "Proof of both signatures"), linkButton(searchFor({ agreement: a.id }), "Entries")] : ""),
    a.barred && notice("bad", `It has no effect now: ${a.barred}.`),
    books.next ? notice("warn", "These books are too long to show whole. ", code(foil("agreement show", [a.id])), " reads them all.") : "",
    a.version && (isMetered(a.terms) || a.meter?.sent) ? balance(books) : "",
    columns([
      amendment && card(`Amendment proposed by ${a.pending?.by}`, describeTerms(amendment)),
      card(a.version ? ["Terms", `Version ${a.version}`] : "Terms on the table", describeTerms(a.terms, a)),
      a.version ? card("Deliveries", later(() => deliveries(a))) : "",
      books.disputes?.length ? card("Disputes", disputeTable(books.disputes)) : "",
    ], [
      actions.length > 0 && card("What you can do", actions, remark(`Run these with an admin key of ${viewer.member}.`)),
      card("Timeline", timeline(history)),
    ]),
  ];
}

/** @param {Books} books */
function balance({ agreement: a, received }) {
  const { sent = 0, billed = 0, available = 0, held = 0, paid = 0, returned = 0 } = a.meter ?? {};
  const [quota, funds] = [quotaOf(a), available + held + paid + returned];
  return figures([
    ["Deliveries billed", number(billed), quota ? [meter(billed, quota, "Quota used"), `of a quota of ${number(quota)}`] : "No quota"],
    ["Acknowledged", number(rangeSize(received)), `of ${number(sent)} sent`],
    ["Credits left", number(available), funds ? [meter(available, funds, "Budget left", "good"), `of ${number(funds)} put in`] : "Nothing is in escrow"],
    ["Credits charged", number(held + paid), `${number(paid)} paid out, ${number(held)} still held`],
  ]);
}

/** @param {Terms} t @param {Agreement} [a] The agreement whose own terms they are. */
function describeTerms(t, a) {
  /** @param {string[]} [names] */
  const codes = (names) => names?.map((name) => h("div", {}, code(name)));
  const prices = Object.entries(t.prices ?? {}).map(([type, price]) => h("div", {}, counted(price, "credit"), " for ", code(type)));
  const rest = t.price ? `${counted(t.price, "credit")} ${prices.length > 0 ? "for any other" : "a message"}` : prices.length === 0 && "Free";
  return facts([
    [t.publish ? "May publish to" : "May read", t.topics?.map((topic) => h("div", {}, topicLink(topic)))],
    ["Exchanges", codes(t.exchanges)],
    ["Queues", codes(t.queues)],
    ["Open to", !a?.consumer && [t.to?.join(", "), " ", attributeBadges(t.attributes)]],
    ["Answers", agreementLink(a?.offer)],
    ["Starts", time(a?.starts ?? t.from) || "On acceptance"],
    ["Ends", time((a && agreementEnd(a)) ?? t.until) || (t.duration_seconds && `After ${duration(t.duration_seconds)}`)],
    ["Quota", t.once ? "One delivery" : t.quota && counted(t.quota, "delivery", "deliveries")],
    ["Price", t.annex ? ["In a private annex, ", code(t.annex)] : [prices, rest]],
    ["Budget", t.budget && counted(t.budget, "credit")],
    ["Payload rules", t.rules !== undefined && source(t.rules)],
    ["Encryption", t.encryption && code(t.encryption)],
    ["Unsigned data", t.unsigned && "Counts too"],
    ["Approval", t.approval && "The provider approves each acceptance"],
    ["Observer", who(t.observer)],
    ["Arbiter", who(t.arbiter)],
    ["Notice", t.notice_seconds && duration(t.notice_seconds)],
    ["Hash", a && code(a.hash)],
  ]);
}

/** @param {Agreement} a */
async function deliveries(a) {
  const query = { kind: "message", agreement: a.id };
  const counts = await get("counts", { ...query, since: Date.parse(a.starts ?? "") < now() ? a.starts : undefined });
  if (counts.count === 0) return empty("Nothing has been logged under it", !isOver(a, now()) && "Deliveries appear here once the observer logs them.");
  const unbilled = Object.entries({ ...a.meter?.unbilled, repeats: a.meter?.repeats }).filter(([, n]) => n);
  return [
    chart(counts, [{ name: "Logged under it", tone: "info", of: ({ count }) => count }], query),
    unbilled.length > 0 && remark("Not billed: ", unbilled.map(([why, n]) => `${sentence(why).toLowerCase()} ${number(n)}`).join(", "), "."),
  ];
}

/** @param {Dispute[]} disputes */
const disputeTable = (disputes) => table([
  ["Dispute", (d) => entryLink(d.id, String(d.id)), "tight"],
  ["Reason", (d) => d.reason],
  ["Claimed", (d) => number(d.claimed), "numeric"],
  ["Outcome", (d) => (d.decided ? `${number(d.refund)} refunded, by the ${d.decided_by}` : [badge("Open", "warn"), h("small", {}, `until ${utc(d.deadline)} UTC`)])],
], disputes);

/** The API gives the hash of signed terms only. That of an amendment is worked out from what is shown. @param {Agreement} a */
async function hashOnTheTable(a) {
  const amendment = a.pending?.amendment;
  if (!amendment) return a.hash;
  return crypto.subtle ? toHex(await sha256(utf8(canonical(parseJSON(utf8(JSON.stringify(amendment))))))) : "HASH";
}

/** A party may rate the other once, if anything happened under the agreement. @param {Agreement} a @param {string} member */
async function mayRate(a, member) {
  const ran = isMetered(a.terms) ? a.meter?.billed : Date.parse(agreementEnd(a) ?? "") > Date.parse(a.starts ?? "");
  if (!ran) return false;
  const { ratings = [] } = await get("reputations/{member}", { member: member === a.provider ? a.consumer : a.provider });
  return !ratings.some((rating) => rating.deal === a.id && rating.by === member);
}

/** @param {Books} books @param {string} member */
async function commands({ agreement: a, disputes = [] }, member) {
  /** @param {string} purpose @param {string} verb @param {Record<string, string>} [flags] */
  const step = (purpose, verb, flags) => command(purpose, foil(`agreement ${verb}`, [a.id], flags));
  const party = member === a.provider || member === a.consumer;
  const state = agreementState(a, now());
  const over = isOver(a, now());
  const all = [];
  if (awaits(a, member, now())) {
    all.push(step("Accept exactly these terms", "accept", { hash: await hashOnTheTable(a) }));
    if (party) all.push(step("Reject them", "reject"));
  } else if (party && a.pending && !over) {
    all.push(step("Withdraw the terms on the table", "withdraw"));
  }
  for (const dispute of disputes.filter((d) => !d.decided && (party || member === a.terms.arbiter))) {
    all.push(command(`Settle dispute ${dispute.id} as claimed`, foil("agreement resolve", [a.id, dispute.id], { refund: String(dispute.claimed) })));
  }
  if (!party || !a.version) return all;
  if (!over) {
    if (state === "exhausted") all.push(step("Top it up", "top-up", member === a.consumer ? { credits: "CREDITS" } : { messages: "COUNT" }));
    all.push(a.suspended_by?.includes(member) ? step("Resume it", "resume") : step("Suspend it", "suspend"));
    if (!a.terminates) all.push(step("End it", "terminate"));
  } else {
    if (a.meter?.available || a.meter?.held) all.push(step("Settle what is due", "close"));
    if (await mayRate(a, member)) all.push(command("Rate the other party, from 1 to 5", foil("rate", [a.id, "STARS"])));
  }
  if (a.meter?.billed) all.push(step("Get this month's invoice", "invoice", { month: utc(now()).slice(0, 7) }));
  return all;
}
