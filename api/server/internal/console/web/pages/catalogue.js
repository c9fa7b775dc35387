import { get, Problem } from "../api.js";
import { h } from "../ui/dom.js";
import { code, counted, duration, number, sentence, time } from "../ui/format.js";
import { agreementLink, entryLink, href, link, linkButton, topicLink, who } from "../ui/links.js";
import { filters, longTable, narrowed, pagedTable } from "../ui/lists.js";
import { badge, card, columns, command, empty, facts, heading, later, meter, remark, table } from "../ui/parts.js";
import { foil } from "../ui/shell.js";
/** @import { Parameters } from "../api.js" */
/** @import { Listing, Market, Match, Page, Supplier, Viewer, Visit } from "../model.js" */
/** @import { Field } from "../ui/lists.js" */

const pageSize = 100;

/** @template Row @param {(window: Parameters) => Promise<Page<Row>>} load @returns {(offset: number | undefined) => Promise<Page<Row>>} */
const byOffset = (load) => async (offset = 0) => {
  const { items } = await load({ offset, limit: pageSize + 1 });
  return { items: items.slice(0, pageSize), next: items.length > pageSize ? offset + pageSize : undefined };
};

/** @template T @param {T[] | undefined} items @param {(item: T) => Node | string | undefined} [draw] */
const listOf = (items = [], draw = String) => items.flatMap((item, i) => (i > 0 ? [", ", draw(item)] : [draw(item)]));

/** @param {string} id */
const listingLink = (id) => link(href("catalogue", id), id);

/** @param {string | undefined} id */
const marketLink = (id) => id && link(href("markets", id), id);

/** @param {Listing} l */
const price = (l) => l.price !== undefined && counted(l.price, "credit") + (l.unit ? ` per ${l.unit}` : "");

/** @param {Listing} l */
const delivery = (l) => l.delivery_seconds !== undefined && (l.delivery_seconds > 0 ? `Within ${duration(l.delivery_seconds)}` : "At once");

/** @param {Match} m */
const matchRemark = (m) => m.is !== "same" &&
  remark(`${m.offered} is ${m.is} ${m.is === "equivalent" ? "to" : "than"} ${m.wanted}`, m.via && `, by way of ${m.via.join(", ")}`);

/** People put a space after a comma, and the API takes none. @param {Record<string, string>} query */
const tidy = (query) => Object.fromEntries(Object.entries(query).map(([name, value]) =>
  [name, ["term", "entity_type", "attribute"].includes(name) ? value.split(/[\s,]+/).filter(Boolean).join(",") : value]));

/** @type {Field} */
const termField = { name: "term", label: "Terms", hint: "steel-scrap" };

/** @type {Field[]} */
const placeFields = [
  { name: "market", label: "Market", hint: "recycler/scrap", rare: true },
  { name: "near", label: "Near latitude, longitude", hint: "52.52, 13.405", rare: true },
  { name: "within", label: "Within, metres", hint: "20000", rare: true },
];

/** @type {Field[]} */
const searchFields = [
  { name: "kind", label: "Kind", choices: { "": "Any", "agent": "Agents", "offer": "Offers", "want": "Wants", "source": "Data sources", "interest": "Interests" } },
  termField,
  { name: "member", label: "Member" },
  ...placeFields,
  ...[
    { name: "side", label: "Agent's side", choices: { "": "Either", "requester": "Requester", "supplier": "Supplier" } },
    { name: "entity_type", label: "Entity types" },
    { name: "attribute", label: "Attributes" },
    { name: "asset", label: "Asset" },
    { name: "origin", label: "Origin" },
    { name: "topic", label: "Topic or pattern" },
  ].map((field) => ({ ...field, rare: true })),
];

/** @param {Parameters} query @param {string} advice */
const listingTable = (query, advice) => pagedTable([
  ["Listing", (l) => [listingLink(l.id), l.description && remark(l.description)]],
  ["Kind", (l) => sentence(l.kind), "tight"],
  ["Terms", (l) => [listOf(l.terms, code), (l.matches ?? []).map(matchRemark)]],
  ["Details", (l) => listOf([
    ...(l.sides ?? []), ...(l.entity_types ?? []), price(l), delivery(l), l.metres !== undefined && `${(l.metres / 1000).toFixed(1)} km away`,
  ].filter(Boolean))],
  ["Market", (l) => marketLink(l.market)],
], byOffset((window) => get("listings", { ...query, ...window })), empty("Nothing is listed that matches", advice));

/** @param {Visit} visit */
export function cataloguePage({ query }) {
  const asked = tidy(narrowed(searchFields, query));
  const flags = Object.fromEntries(Object.entries(asked).map(([name, value]) => [name.replace("_", "-"), name === "within" ? value + "m" : value]));
  return [
    heading("Catalogue", "Members' agents, offers, wants and data sources. A listing binds nobody and grants nothing.", linkButton(href("suppliers"), "Rank suppliers")),
    filters("catalogue", searchFields, query),
    card("", listingTable(asked, "What is listed in a closed market is shown only to its members.")),
    card("Keep watch", command("To be told of new matches", foil("catalogue find", [], flags) + " --follow")),
  ];
}

/** @param {NonNullable<Listing["area"]>} area */
function areaText({ point_e6: point, polygons_e6: polygons = [] }) {
  const points = point ? [point] : polygons.flat(2);
  const corner = (/** @type {(...n: number[]) => number} */ end) => [1, 0].map((axis) => end(...points.map((p) => p[axis] ?? 0)) / 1e6).join(", ");
  return point ? corner(Math.min) : `${counted(polygons.length, "polygon")} between ${corner(Math.min)} and ${corner(Math.max)}`;
}

/** @param {Visit} visit */
export async function listingPage({ viewer, name }) {
  const [member = ""] = name.split("/");
  const l = (await get("listings", { member })).items.find(({ id }) => id === name);
  if (!l) throw new Problem("not-found", "there is no such listing that you may see. It may have expired or been withdrawn");
  const wanted = { term: l.terms?.join(","), market: l.market, unit: l.unit, max_price: l.price, max_delivery_seconds: l.delivery_seconds };
  return [
    heading(l.id, l.description, l.kind === "want" && linkButton(href("suppliers", "", wanted), "Rank suppliers")),
    card(sentence(l.kind), facts([
      ["Member", who(member)], ["Market", marketLink(l.market)], ["Subject", who(l.subject)], ["Sides", listOf(l.sides)],
      ["Terms", listOf(l.terms, code)], ["Entity types", listOf(l.entity_types, code)], ["Attributes", listOf(l.attributes, code)],
      ["Asset", l.asset], ["Origin", l.origin], ["Endpoint", l.endpoint && code(l.endpoint)],
      ["Topics", listOf(l.topics, topicLink)], ["Offered as", listOf(l.offers, agreementLink)],
      ["Area", l.area && areaText(l.area)], ["Price", price(l)], ["Delivery", delivery(l)], ["Expires", time(l.expires)],
      ["Listed", ["By ", who(l.by), " at ", time(l.time), ", in ", entryLink(l.index)]],
    ])),
    member === viewer.member && card("What you can do", command("Withdraw it", foil("catalogue withdraw", [l.id]))),
  ];
}

/** @type {Field[]} */
const supplierFields = [
  termField,
  { name: "price", label: "Weight of price", hint: "5" },
  { name: "delivery", label: "Weight of delivery time", hint: "2" },
  { name: "reputation", label: "Weight of reputation", hint: "3" },
  ...placeFields,
  { name: "unit", label: "Unit", rare: true },
  { name: "max_price", label: "Highest price", rare: true },
  { name: "max_delivery_seconds", label: "Longest delivery, seconds", rare: true },
];

/** @param {Supplier["reasons"][number]} r */
const reasonLine = (r) => h("div", {}, `${sentence(r.criterion)} ${r.points.toFixed(1)} of ${r.of.toFixed(1)}: ${r.text}`);

/** @param {Visit} visit */
export function suppliersPage({ viewer, query }) {
  const asked = tidy(narrowed(supplierFields, query));
  return [
    heading("Suppliers", "Other members' offers, ranked out of 100 points. With no weights, price, delivery time and reputation count equally."),
    filters("suppliers", supplierFields, query),
    card("", !asked.term ? empty("Say what you need", "Offers match by the same, equivalent, narrower or broader terms.") : pagedTable([
      ["Offer", (s) => [listingLink(s.offer.id), (s.offer.matches ?? []).map(matchRemark)]],
      ["Score", (s) => [s.score.toFixed(1), meter(s.score, 100, `${s.score.toFixed(1)} of 100`)]],
      ["Why", (s) => s.reasons.map(reasonLine)],
    ], byOffset((window) => get("suppliers", { ...asked, broader: true, ...window })), empty("No other member offers that", "Terms are related by the vocabulary below."))),
    card(`Vocabulary of ${viewer.member}`, later(() => vocabularyOf(viewer.member))),
  ];
}

/** @param {string} member */
async function vocabularyOf(member) {
  const own = await get("vocabularies/{member}", { member });
  const all = [own, ...(await Promise.all((own.uses ?? []).map((other) => get("vocabularies/{member}", { member: other }))))];
  return longTable([
    ["Term", (r) => code(r.term)],
    ["Is", (r) => (r.is === "narrower" ? "Narrower than" : "Equivalent to"), "tight"],
    ["Other term", (r) => code(r.to)],
    ["Says", (r) => who(r.member)],
  ], all.flatMap((v) => (v.relations ?? []).map((r) => ({ ...r, member: v.member }))),
  empty("No terms are related", command("To relate two", foil("catalogue relate", ["TERM", "narrower", "OTHER"]))));
}

/** @type {Record<string, string>} */
const marketKinds = { open: "Open", request: "Closed, by request", invitation: "Closed, by invitation", group: "Group" };

/** @param {string | undefined} standing */
const standingBadge = (standing) => standing && badge(sentence(standing), standing === "joined" ? "good" : standing === "barred" ? "bad" : "info");

/** @param {Visit} visit */
export async function marketsPage({ viewer }) {
  const { items } = await get("markets");
  return [
    heading("Markets", "Their members see each other's listings, hear each other's calls and can write to each other."),
    card("", longTable([
      ["Market", (m) => [marketLink(m.id), m.description && remark(m.description)]],
      ["Kind", (m) => marketKinds[m.kind]],
      ["You", (m) => standingBadge(standingOf(m, viewer.member)), "tight"],
      ["Members", (m) => isShown(m) && number(Object.values(m.participants ?? {}).filter((standing) => standing === "joined").length), "numeric"],
      ["Expires, UTC", (m) => time(m.expires, ""), "tight"],
    ], items, empty("You know of no market", command("To open one", foil("market open", [viewer.member + "/NAME"], { kind: "open" }))))),
  ];
}

/** @param {Market} m */
const hostOf = (m) => m.id.split("/")[0] ?? "";

/** A member may be named like a property of every object. @param {Market} m @param {string} member */
const standingOf = (m, member) => new Map(Object.entries(m.participants ?? {})).get(member);

/** An outsider is told of no member but itself, so not even of the host. @param {Market} m */
const isShown = (m) => standingOf(m, hostOf(m)) !== undefined;

/** @param {Market} m @param {Viewer} viewer */
function marketActions(m, { member }) {
  const all = Object.entries(m.participants ?? {});
  if (member === hostOf(m)) {
    return [
      ...all.filter(([, standing]) => standing === "requested").map(([name]) => command(`Admit ${name}`, foil("market admit", [m.id, name]))),
      command("Invite a member", foil("market admit", [m.id, "MEMBER"])),
      command("Close the market", foil("market close", [m.id])),
    ];
  }
  const standing = standingOf(m, member);
  const mayJoin = standing === "invited" || (!standing && ["open", "request"].includes(m.kind));
  return [
    mayJoin && command(m.kind === "request" && !standing ? "Ask to join" : "Join it", foil("market join", [m.id])),
    standing && standing !== "barred" && command(standing === "joined" ? "Leave it" : "Stay out", foil("market leave", [m.id])),
  ].filter((action) => action instanceof Node);
}

/** @param {Visit} visit */
export async function marketPage({ viewer, name }) {
  const m = (await get("markets")).items.find(({ id }) => id === name);
  if (!m) throw new Problem("not-found", "there is no such market that you may know of");
  const actions = marketActions(m, viewer);
  return [heading(`Market ${m.id}`, m.description), columns([
    card("", facts([["Kind", marketKinds[m.kind]], ["Host", who(hostOf(m))], ["Broker", m.broker && code(m.broker)], ["Expires", time(m.expires)]])),
    card("Listings", listingTable({ market: m.id }, isShown(m) ? "Its members have listed nothing here." : "They are shown only to its members.")),
  ], [
    card("Members", m.participants && table([["Member", ([member]) => who(member)], ["Standing", ([, standing]) => standingBadge(standing), "tight"]], Object.entries(m.participants)),
      !isShown(m) && remark("The others are shown only to those in the market.")),
    actions.length > 0 && card("What you can do", actions),
  ])];
}

/** Returns where to find what a statement about the catalogue concerns, as it is now. @param {string} type @param {Record<string, unknown>} body */
export function catalogueLink(type, body) {
  if (type.endsWith("-listing")) return listingLink(String(body.id));
  return ["set-market", "set-participant"].includes(type) ? marketLink(String(body.market)) : undefined;
}
