// Judging a message by a proved entry: checks 7 to 14. The ledger never saw the
// message, so all that a claim says is the observer's word until the message agrees.

import { judgeAgreement } from "./agreement.js";
import { fromHex, sha256, toHex } from "./bytes.js";
import { unknownKey } from "./entry.js";
import { canonicalBody } from "./json.js";
import { parseMessage, signatureHash, signedBy } from "./jws.js";
import { topicFromWire } from "./names.js";
import { nearMisses } from "./nearmiss.js";
import { keyedDigest, keyedTopic, secretID } from "./secret.js";
import { openReceipt } from "./trust.js";
import { attempt, Malformed, Refusal } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Registration, Sighting } from "./entry.js" */
/** @import { SignedMessage } from "./jws.js" */
/** @import { Receipt, Trust } from "./trust.js" */
/** @import { Code, Facts, Verdict } from "./verdict.js" */

/**
 * What the verifier has in hand: a body with any detached signature, or only its
 * digest. The topic is where it arrived, in either protocol's spelling.
 * @typedef {({body: Bytes, signature?: string} | {digest: Bytes}) & {topic?: string, secrets?: Bytes[]}} Message
 */

/**
 * @typedef {object} Evidence
 * @property {Sighting} claim
 * @property {Registration | undefined} registration
 * @property {Bytes | undefined} secret Set if the claim is keyed and its secret is in hand.
 * @property {Facts} facts What is proved once the digests agree.
 */

/** The verdict on a sound signature, by its key's standing. @type {Code[]} */
export const standings = [
  "logged-unsigned", "verified", "unknown-key", "key-revoked", "key-expired",
  "key-not-yet-valid", "key-wrong-purpose", "member-suspended", "no-right",
];

/** @param {string} detail @returns {Verdict} */
const otherBytes = (detail) => ({ code: "other-bytes", detail });

/** @param {Message} message @param {Receipt} receipt @param {Trust} trust @returns {Promise<Verdict>} */
export async function verify(message, receipt, trust) {
  let opened;
  try {
    opened = await openReceipt(receipt, trust);
  } catch (error) {
    if (error instanceof Refusal) return { code: error.code, detail: error.message };
    throw error;
  }
  const { kind, time, agreement, message: claim } = opened.entry;
  const place = { ledger: trust.ledger, index: opened.index, logged: time };
  if (agreement) return judgeAgreement(message, agreement, place);
  if (!claim) return otherBytes(`it proves a ${kind} entry, not a message`);

  let secret;
  for (const candidate of message.secrets ?? []) {
    if ((await secretID(candidate)) === claim.keyed?.secret) secret = candidate;
  }
  const facts = { ...place, observer: claim.observer, topic: claim.topic };
  return judge({ claim, registration: opened.key, secret, facts }, message, message.topic && (await topicFromWire(message.topic)));
}

/** @param {Evidence} e @param {Message} message @param {string | undefined} arrivedOn @returns {Promise<Verdict>} */
async function judge(e, message, arrivedOn) {
  if (!(await isOf(e, "digest" in message ? message.digest : await sha256(message.body)))) {
    if (!(await isAlike(e, message))) return explainMismatch(e, message);
    return judgeUnsigned({ ...e, facts: { ...e.facts, canonical: true } }, arrivedOn, "");
  }
  if ("digest" in message) return judgeUnsigned(e, arrivedOn, "; no signature can be checked from a digest");
  const signed = await attempt(() => parseMessage(message.body, message.signature));
  if (signed instanceof Malformed) return { ...e.facts, code: "bad-signature", detail: signed.message };
  if (signed) return judgeSigned(e, signed, arrivedOn);
  return judgeUnsigned(e, arrivedOn, e.claim.signature ? "; the observer saw a detached signature, which is not in hand" : "");
}

/** Reports whether a digest in the claim stands for a plain one. @param {Evidence} e @param {string} logged @param {Bytes} plain */
const standsFor = async ({ claim, secret }, logged, plain) =>
  logged === toHex(plain) || (secret && claim.keyed?.digest && logged === (await keyedDigest(secret, plain)));

/** @param {Evidence} e @param {Bytes} digest */
const isOf = (e, digest) => standsFor(e, e.claim.digest, digest);

/** Reports whether the claim's canonical digest stands for an unsigned message. @param {Evidence} e @param {Message} message */
async function isAlike(e, message) {
  if (!e.claim.canonical) return false;
  if ("digest" in message) return standsFor(e, e.claim.canonical, message.digest);
  if (message.signature) return false;
  const form = await attempt(() => canonicalBody(message.body));
  return !(form instanceof Malformed) && standsFor(e, e.claim.canonical, await sha256(form));
}

/** @param {Evidence} e @param {string} topic */
const isOn = async ({ claim, secret }, topic) =>
  claim.topic === topic || (secret && claim.keyed && claim.topic === (await keyedTopic(secret, topic, claim.keyed.levels)));

/** @param {Evidence} e */
const digestConcealed = ({ claim, secret }) => !secret && claim.keyed?.digest;

/** @param {Evidence} e */
const topicConcealed = ({ claim, secret }) => !secret && claim.keyed?.levels;

/** @param {Evidence} e @param {Facts} facts @param {string} what @returns {Verdict} */
function needSecret({ claim }, facts, what) {
  const secret = claim.keyed?.secret;
  return { ...facts, secret, code: "secret-needed", detail: `the logged ${what} is keyed with secret ${secret}; ask ${claim.observer} for it` };
}

/** @param {Evidence} e @param {Message} message @returns {Promise<Verdict>} */
async function explainMismatch(e, message) {
  if (digestConcealed(e)) return needSecret(e, {}, "digest");
  for await (const { body, difference } of "body" in message ? nearMisses(message.body) : []) {
    if (await isOf(e, await sha256(body))) {
      return { ...otherBytes(`this differs from the logged message only by ${difference}; a message must be kept byte for byte`), difference };
    }
  }
  return otherBytes("the message's digest is not the one that was logged: it was changed, or the receipt is another message's");
}

/** @param {Evidence} e @param {string | undefined} arrivedOn @param {string} remark @returns {Promise<Verdict>} */
async function judgeUnsigned(e, arrivedOn, remark) {
  const facts = { ...e.facts };
  if (arrivedOn) {
    if (!(await isOn(e, arrivedOn))) {
      return topicConcealed(e) ? needSecret(e, facts, "topic") : otherBytes(`it records these bytes on ${e.claim.topic}, not on ${arrivedOn}`);
    }
    facts.topic = arrivedOn;
  } else if (topicConcealed(e)) {
    facts.secret = e.claim.keyed?.secret;
    remark += `; part of the topic is keyed with secret ${facts.secret}`;
  }
  const [what, it] = facts.canonical ? ["the same JSON, written another way,", "it"] : ["these bytes", "them"];
  return { ...facts, code: "logged-unsigned", detail: `${facts.observer} saw ${what} on ${facts.topic}, and nothing proves who sent ${it}${remark}` };
}

/** @param {Evidence} e @param {SignedMessage} m @param {string | undefined} arrivedOn @returns {Promise<Verdict>} */
async function judgeSigned(e, m, arrivedOn) {
  const { claim, registration } = e;
  const facts = { ...e.facts };
  /** @param {Code} code @param {string} detail */
  const because = (code, detail) => ({ ...facts, code, detail });

  if (registration?.key.id === m.key && !(await signedBy(m, registration.key))) return because("bad-signature", `key ${m.key} did not sign this message`);
  if (!claim.signature) return otherBytes("it records these bytes without their signature");
  const { key, run, seq, hash } = claim.signature;
  if (key !== m.key || run !== m.run || seq !== m.seq || hash !== (await signatureHash(m))) {
    return otherBytes("it records these bytes with another key, run, sequence number or signature");
  }
  if (claim.standing === unknownKey) return because("unknown-key", `key ${key} was not registered when the message was logged`);
  if (!registration) return because("unknown-key", `the receipt does not prove whose key ${key} is; a tlog-proof cannot, so use the JSON receipt`);

  // The registered key is the claim's and the claim's is the message's, so it was verified above.
  const { subject } = registration;
  const discrepancy = await findDiscrepancy(e, m);
  Object.assign(facts, { subject, key, signed: m.time, run, seq, source: m.source, under: m.agreement, sealed: m.sealed, discrepancy });
  if (!(await isOn(e, m.topic))) {
    if (topicConcealed(e)) return needSecret(e, facts, "topic");
    return because("wrong-topic", `${subject} signed it for ${m.topic}, but it was logged on ${claim.topic}`);
  }
  facts.topic = m.topic;
  if (arrivedOn && arrivedOn !== m.topic) return because("wrong-topic", `${subject} signed it for ${m.topic}, but it arrived on ${arrivedOn}`);

  const code = standings[claim.standing] ?? "newer-format";
  switch (code) {
    case "verified":
      if (m.source) return because(code, `the gateway ${subject}, not the device, vouches for this message from ${m.source}`);
      return because(code, `${subject} signed it for ${m.topic}${discrepancy && ", though " + discrepancy}`);
    case "no-right":
      return because(code, `${subject} may not sign for ${m.topic}`);
    case "newer-format":
      return because(code, `the ledger gave key ${key} a standing that this page does not know; use a newer copy`);
    default:
      return because(code, `${subject} signed it with key ${key}`);
  }
}

/**
 * Compares what both the claim and the header say of a delivery. A difference tells
 * against the observer and its bill, and not against the message.
 * @param {Evidence} e @param {SignedMessage} m
 */
async function findDiscrepancy(e, m) {
  const { agreement, number, dataType, derivedFrom } = e.claim;
  /** @param {unknown} a @param {unknown} b */
  const differ = (a, b) => a && b && a !== b;
  if (differ(agreement, m.agreement)) return `it was signed under agreement ${m.agreement} and logged under ${agreement}`;
  if (differ(number, m.number)) return `it was signed as delivery ${m.number} and logged as ${number}`;
  if (differ(dataType, m.data_type)) return `it was signed as data of the type ${JSON.stringify(m.data_type)} and logged as ${JSON.stringify(dataType)}`;
  if (derivedFrom && m.derived_from && !digestConcealed(e) && !(await standsFor(e, derivedFrom, fromHex(m.derived_from)))) {
    return "it was logged as derived from another message than the one that was signed for";
  }
  return "";
}
