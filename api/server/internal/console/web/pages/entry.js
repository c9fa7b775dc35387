// An entry is drawn from the bytes that its receipt proves, not from the node's description of them.

import { get, getBytes, Problem } from "../api.js";
import { h, save } from "../ui/dom.js";
import { code, counted, number, sentence, time } from "../ui/format.js";
import { agreementLink, entryLink, href, keyLink, link, searchFor, topicLink, who } from "../ui/links.js";
import { badge, banner, card, columns, command, empty, facts, folded, heading, later, notice, remark, source, timeline } from "../ui/parts.js";
import { foil } from "../ui/shell.js";
import { fingerprint, unfitBrowser } from "../ui/verifier.js";
import { decodeText, fromAnyBase64, toChars, toHex } from "../verify/bytes.js";
import { readReceipt, readTrust } from "../verify/files.js";
import { standings } from "../verify/judge.js";
import { openReceipt } from "../verify/trust.js";
import { Refusal, words } from "../verify/verdict.js";
import { catalogueLink } from "./catalogue.js";
/** @import { Entry, Visit } from "../model.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { Sighting } from "../verify/entry.js" */
/** @import { Opened, Receipt, Trust } from "../verify/trust.js" */

/** @typedef {[string, Child][]} Rows */

const maxAncestors = 8;
const maxRelatives = 10;

/** @param {Visit} visit */
export async function entryPage({ name }) {
  if (!/^\d{1,15}$/.test(name)) throw new Problem("not-found", "an entry is named by its index, which is a number");
  const index = Number(name);
  const [file, trustFile, { items: [described] }] = await Promise.all([
    getBytes(`receipts/${index}`), getBytes("trust"), get("entries", { from: index, to: index + 1 }),
  ]);
  const download = h("button", { type: "button", onclick: () => save(`${index}.receipt`, file) }, "Download receipt");
  const top = heading(`Entry ${index}`, described?.summary, download);
  const unfit = await unfitBrowser();
  if (unfit) return [top, notice("warn", `This entry is only the node's word. ${unfit}`), card("", source(described))];

  const [receipt, trust] = [await readReceipt(file), await readTrust(trustFile)];
  let opened;
  try {
    opened = await openReceipt(receipt, trust);
    if (opened.index !== BigInt(index)) throw new Refusal("damaged-receipt", `it is the receipt of entry ${opened.index}`);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return [heading(`Entry ${index}`, "", download), banner("bad", "The node's proof is false", `${sentence(words[error.code])}: ${error.message}. Keep the receipt, and ask another node.`)];
  }
  const { key, entry: { message } } = opened;
  return [top, key && later(() => warnOfCompromise(key.key.id, opened.entry.time)), columns(
    [card(sentence(opened.entry.kind), facts([["Logged", time(opened.entry.time)], ...describe(opened, described)])),
      message && card("Lineage", later(() => lineage(index, message)))],
    [proofCard(receipt, opened, trust)],
  )];
}

/** The entry holds what was known of its key at the time. @param {string} id @param {number} logged */
async function warnOfCompromise(id, logged) {
  const since = (await get("keys/{id}", { id })).key.revoked?.compromised_since;
  return since !== undefined && Date.parse(since) <= logged &&
    notice("bad", "Key ", keyLink(id), " is now reported compromised from ", time(since), ", before this was logged. Do not rely on the message.");
}

/** @param {Opened} opened @param {Entry | undefined} described @returns {Rows} */
function describe({ entry, key }, described) {
  const { message, notice: note, decision, statement, registration, agreement } = entry;
  if (message) return describeMessage(message, key?.subject);
  if (note) return [["Observer", who(note.observer)], ["Event", sentence(note.event)], ["Detail", note.detail], ["Seen", time(note.seen)]];
  if (registration) return [["Subject", who(registration.subject)], ["Key", keyLink(registration.key.id)], ["Type", registration.key.kind]];
  if (decision) {
    return [
      ["Answer", [decision.permit ? badge("Permitted", "good") : badge("Denied", "bad"), " ", code(decision.code)]],
      ["Reason", decision.reason],
      ["Request", [who(decision.subject), ` asked to ${decision.action} the ${decision.kind} `, code(decision.resource)]],
      ["Asked", decision.count > 1n ? [counted(decision.count, "time"), ", from ", time(decision.first), " to ", time(decision.last)] : time(decision.first)],
      ["Rests on", agreementLink(decision.agreement) ?? (decision.contract > 0n && `contract ${decision.contract}`)],
      ["Policies", decision.policy && code(decision.policy)],
      ["Decided by", who(decision.observer)],
    ];
  }
  if (statement) {
    const said = JSON.parse(decodeText(fromAnyBase64(toChars(statement.jws).split(".")[1] ?? "")));
    return [
      ["Type", code(String(said.type))],
      ["Signer", who(statement.subject)],
      ["Outcome", statement.outcome === 0 ? badge("Accepted", "good") : [badge("Refused", "bad"), " ", code(described?.outcome ?? String(statement.outcome))]],
      ["Concerns", agreementLink(described?.agreement) ?? catalogueLink(String(said.type), said.body ?? {})],
      ["Body", source(said.body ?? null)],
    ];
  }
  if (agreement) {
    return [
      ["Of", [agreementLink(agreement.id), `, version ${agreement.version}`]],
      ["Provider", who(agreement.provider)],
      ["Consumer", who(agreement.consumer)],
      ["Signatures", agreement.signatures.map((s) => h("div", {}, who(s.subject), " with key ", keyLink(s.key.id)))],
    ];
  }
  const roster = (entry.genesis ?? entry.handover)?.roster;
  return [
    ["Founders", entry.genesis?.members.map((member) => h("div", {}, who(member.name)))],
    ["Handover", entry.handover?.number],
    ["Nodes", roster?.map((node) => h("div", {}, `${node.name}, a ${node.validator ? "validator" : "follower"} of `, who(node.member)))],
  ];
}

/** @param {Sighting} m @param {string | undefined} signer @returns {Rows} */
function describeMessage(m, signer) {
  const standing = standings[m.standing] ?? "newer-format";
  const checked = ["The observer did not check the signature.", "The observer found the signature true.", "The observer found the signature false."][m.checked];
  const keyed = m.keyed && [m.keyed.digest && "digest", m.keyed.levels && "topic"].filter(Boolean).join(" and ");
  return [
    ["Topic", topicLink(m.topic)],
    ["Digest", code("sha256:" + m.digest)],
    ["Size", !m.keyed?.digest && counted(m.size, "byte")],
    ["Observer", [who(m.observer), ", at ", time(m.seen), m.delivery && ", on delivery", m.redelivered && ", perhaps not for the first time"]],
    ["Signer", m.signature ? [who(signer) ?? "Unknown", " with key ", keyLink(m.signature.key)] : badge("Unsigned")],
    ["Standing", m.signature && [standing === "verified" ? badge("Key good when logged", "good") : badge(sentence(words[standing]), "bad"), remark(checked)]],
    ["Sequence", m.signature && [`Number ${m.signature.seq} of run `, code(m.signature.run)]],
    ["Under", m.agreement > 0n && [agreementLink(m.agreement), m.number > 0n && `, as delivery ${m.number}`, m.dataType && ` of type ${m.dataType}`]],
    ["Conversation", m.conversation && link(searchFor({ conversation: m.conversation }), m.conversation)],
    ["Broker", [m.brokerUser && `user ${m.brokerUser}`, m.vhost && `vhost ${m.vhost}`, m.queue && `queue ${m.queue}`].filter(Boolean).join(", ")],
    ["Concealed", m.keyed && [`The ${keyed}, with secret `, code(m.keyed.secret)]],
  ];
}

/** @param {Receipt} receipt @param {Opened} opened @param {Trust} trust */
function proofCard(receipt, { index, checkpoint, entry }, trust) {
  return card("Proof",
    banner("good", "Proved in this browser", `${checkpoint.signers.length} of ${counted(checkpoint.validators, "validator")} signed a log that holds this entry.`),
    timeline([
      { tone: "good", title: `${counted(receipt.proof.length, "hash", "hashes")} lead to the root`, detail: code(toHex(checkpoint.root)) },
      { tone: "good", title: `Checkpoint of ${number(checkpoint.size)} entries`, detail: `Signed by ${checkpoint.signers.join(", ")}` },
      { tone: "info", title: "Trust fingerprint, by this node's word", detail: fingerprint(trust) },
    ]),
    entry.message && remark("The ledger holds only a digest. To prove the message and its signature, ", link(href("verify"), "verify it"), "."),
    command("To prove it against your own trust file", foil("receipt", [], { index: String(index) }) + ` > ${index}.receipt`),
    folded("The signed checkpoint", source(receipt.checkpoint)));
}

/** @param {number} index @param {Sighting} message */
async function lineage(index, message) {
  /** @param {Record<string, string>} query @param {number} limit */
  const find = (query, limit) => get("entries", { kind: "message", ...query, limit });
  /** @param {string} relation @param {Entry} e */
  const step = (relation, e) => ({
    title: [relation, " ", entryLink(e.index), " on ", code(e.topic ?? "")],
    detail: [time(e.logged), " by ", who(e.observer), e.agreement ? [", under ", agreementLink(e.agreement)] : ""],
  });

  const sources = [];
  for (let digest = message.derivedFrom; digest && sources.length < maxAncestors; ) {
    const { items: [found] } = await find({ digest }, 1);
    sources.unshift(found ? step("Made from", found) : { title: "Made from a message that you cannot see, or that was not logged", detail: code("sha256:" + digest) });
    digest = found?.derived_from ?? "";
  }
  const [same, derived] = await Promise.all([find({ digest: message.digest }, maxRelatives), find({ derived_from: message.digest }, maxRelatives)]);
  const relatives = [...same.items.filter((e) => e.index !== index).map((e) => step("Same bytes in", e)), ...derived.items.map((e) => step("Became", e))];
  if (sources.length + relatives.length === 0 && !same.next && !derived.next) {
    return empty("This message stands alone", "You can see no other sighting of it, and nothing that was made from it.");
  }
  return [
    timeline([...sources, { tone: "info", title: h("strong", {}, "This entry"), detail: code(message.topic) }, ...relatives]),
    same.next ? link(searchFor({ digest: message.digest }), "Every sighting of these bytes") : "",
    derived.next ? link(searchFor({ derived_from: message.digest }), "All that was made from it") : "",
  ];
}
