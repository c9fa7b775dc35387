import { get } from "../api.js";
import { allEntries, chart } from "../ui/chart.js";
import { h, icon } from "../ui/dom.js";
import { href, searchFor } from "../ui/links.js";
import { entryTable, filters, narrowed, periodFields, usualKinds } from "../ui/lists.js";
import { card, command, empty, folded, heading, later } from "../ui/parts.js";
import { foil } from "../ui/shell.js";
/** @import { Visit } from "../model.js" */
/** @import { Field } from "../ui/lists.js" */

const kinds = {
  "": "Any but batches", "message": "Messages", "decision": "Decisions", "notice": "Notices", "statement": "Statements",
  "agreement": "Agreements", "key": "Keys", "batch": "Batches", "genesis,handover,seal": "Changes of validators",
};

/** Their names are those of the API's parameters, and nearly those of the command's flags. @type {Field[]} */
const fields = [
  { name: "topic", label: "Topic or pattern", hint: "factory/+/temperature" },
  { name: "member", label: "Member" },
  { name: "kind", label: "Kind", choices: kinds },
  ...periodFields,
  ...[
    { name: "subject", label: "Subject", hint: "factory/press-7" },
    { name: "signer", label: "Signer" },
    { name: "observer", label: "Observer" },
    { name: "key", label: "Key id" },
    { name: "agreement", label: "Agreement" },
    { name: "conversation", label: "Conversation" },
    { name: "digest", label: "Digest", hint: "sha256:…" },
    { name: "derived_from", label: "Made from digest", hint: "sha256:…" },
    { name: "type", label: "Type of statement", hint: "revoke-key" },
    { name: "outcome", label: "Outcome", hint: "revoked, deny, ok" },
  ].map((field) => ({ ...field, rare: true })),
];

/** @param {Visit} visit */
export function searchPage({ viewer, query }) {
  const asked = narrowed(fields, query);
  const full = { kind: usualKinds, ...asked };
  const flags = Object.fromEntries(Object.entries(asked).map(([name, value]) => [name === "key" ? "key-id" : name.replace("_", "-"), value]));
  const none = empty("No entry matches",
    viewer.auditor ? "Widen the period, or take a filter away." : `You see only what ${viewer.member} is party to. Widen the period, or take a filter away.`,
    "In a pattern, + stands for one level and # for all that follow.");
  const overTime = folded("Counts over time");
  overTime.addEventListener("toggle", () => overTime.append(later(async () => chart(await get("counts", full), allEntries, asked))), { once: true });
  return [
    heading("Search", "Newest first. A list is the node's word; open an entry to have it proved."),
    filters("search", fields, query),
    card("", overTime, entryTable(full, none)),
    card("Take it with you",
      command("As a spreadsheet", foil("query", [], { ...flags, format: "csv" }) + " > entries.csv"),
      command("As evidence that verifies offline", foil("export", [], { ...flags, out: "evidence" }))),
  ];
}

/** Tells from its form what someone is looking for. @param {string} text */
function destination(text) {
  if (/^\d+$/.test(text)) return href("entries", text);
  if (/^(sha256:)?[0-9a-f]{64}$/i.test(text)) return searchFor({ digest: text });
  if (/^[\w-]{43}$/.test(text)) return href("keys", text);
  return searchFor(/[/.#+*]/.test(text) ? { topic: text } : { member: text });
}

/** The box at the top of every page. */
export function quickSearch() {
  const input = h("input", { "name": "quick", "aria-label": "Go to an entry, digest, key, topic or member", "placeholder": "Entry, digest, key, topic or member", "autocomplete": "off", "spellcheck": "false" });
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    location.hash = destination(input.value.trim());
    input.value = "";
  }
  return h("form", { class: "quick", role: "search", onsubmit }, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

addEventListener("keydown", (event) => {
  const typing = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (event.key !== "/" || typing || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.getElementsByName("quick")[0]?.focus();
});
