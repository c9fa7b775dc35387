import { get } from "../api.js";
import { h } from "../ui/dom.js";
import { code, counted, short, time } from "../ui/format.js";
import { agreementLink, entryLink, href, link, linkButton, who } from "../ui/links.js";
import { entryColumn, entryTable, filters, narrowed, pagedTable, periodFields } from "../ui/lists.js";
import { badge, card, columns, empty, heading, remark, source, timeline } from "../ui/parts.js";
/** @import { Entry, Policy, Visit } from "../model.js" */
/** @import { Field } from "../ui/lists.js" */
/** @import { Column } from "../ui/parts.js" */

/** @param {Policy} policy @param {number} [version] */
const policyHref = ({ name, owner }, version) => href("policies", name, { owner, version });

export function policiesPage() {
  /** @type {Column<Policy>[]} */
  const layout = [
    ["Policy", (p) => link(policyHref(p), p.name)],
    ["Owner", (p) => who(p.owner) ?? "The consortium"],
    ["Version", (p) => p.version],
    ["Hash", (p) => p.hash && short(p.hash), "tight"],
    ["Published, UTC", (p) => time(p.time, ""), "tight"],
  ];
  const none = empty("No policies are published", "So the built-in rules decide alone: a member may use its own topics, and another's only under an agreement.");
  return [
    heading("Policies", "Rules in Rego that decide access, beside agreements. Every version stays on the ledger.", linkButton(href("decisions"), "Decisions")),
    card("", pagedTable(layout, (from) => get("policies", { from }), none)),
  ];
}

/** @param {Visit} visit */
export async function policyPage({ name, query: { owner, version } }) {
  const history = await get("policies/{name}", { name, owner });
  while (history.next) {
    const { items, next } = await get("policies/{name}", { name, owner, from: history.next });
    Object.assign(history, { items: [...history.items, ...items], next });
  }
  const latest = /** @type {Policy} */ (history.items.at(-1));
  const shown = history.items.find((p) => String(p.version) === version) ?? latest;
  const state = shown !== latest ? badge("Replaced") : shown.source ? badge("In force", "good") : badge("Withdrawn");
  return [
    heading(name, [state, " A policy of ", who(owner) || "the consortium"], linkButton(href("entries", shown.index), "Proof")),
    columns(
      [card(`Version ${shown.version}`, shown.source ? [source(shown.source), remark(code("sha256:" + shown.hash))] : empty("This version withdrew the policy"))],
      [card("Versions", timeline(history.items.toReversed().map((p) => ({
        tone: p === shown ? "info" : "plain",
        title: [link(policyHref(p, p.version), `Version ${p.version}`), !p.source && ", a withdrawal"],
        detail: [time(p.time), " · ", entryLink(p.index)],
      }))))],
    ),
  ];
}

/** @type {Field[]} */
const decisionFields = [
  { name: "subject", label: "Who asked", hint: "recycler/planner" },
  { name: "topic", label: "Resource or pattern", hint: "factory/#" },
  { name: "outcome", label: "Answer", choices: { "": "Either", "deny": "Denied", "permit": "Permitted" } },
  ...periodFields,
];

/** @type {Column<Entry>[]} */
const decisionLayout = [
  entryColumn.index,
  entryColumn.logged,
  ["Who", (e) => who(e.subject)],
  ["Asked to", ({ decision: d }) => d && [`${d.action} ${d.kind} `, code(d.resource), d.count > 1 && h("small", {}, counted(d.count, "time"))]],
  ["Answer", entryColumn.outcome[1], "tight"],
  ["Why", (e) => [e.decision?.reason, h("small", {}, agreementLink(e.agreement) ?? e.decision?.code)]],
];

/** @param {Visit} visit */
export function decisionsPage({ query }) {
  const none = empty("No decisions match", "A broker that asks the ledger logs each answer with its reason. Repeats are folded into one entry.");
  return [
    heading("Decisions", "Who was let in or turned away, and why."),
    filters("decisions", decisionFields, query),
    card("", entryTable({ ...narrowed(decisionFields, query), kind: "decision" }, none, decisionLayout)),
  ];
}
