import { cleanText, fromHex, sha256, toHex, utf8 } from "./bytes.js";
import { canonical, openObject, parseJSON, raw, readJSON, text } from "./json.js";
import { parseStatement, signedBy } from "./jws.js";
import { ownerOf } from "./names.js";
import { attempt, Malformed, need } from "./verdict.js";
/** @import { Agreement } from "./entry.js" */
/** @import { Message } from "./judge.js" */
/** @import { Facts, Verdict } from "./verdict.js" */

const saidShape = openObject({ aud: raw, type: text, body: openObject({ terms: raw, hash: text }) });

/**
 * Takes the message for an agreement's terms. The validators vouch for whose the
 * keys are; the signatures themselves are checked here.
 * @param {Message} message @param {Agreement} agreement @param {Facts & {ledger: string}} facts
 * @returns {Promise<Verdict>}
 */
export async function judgeAgreement(message, agreement, facts) {
  const { id, version, provider, consumer } = agreement;
  const hash = await attempt(() => signedHash(agreement, facts.ledger));
  if (hash instanceof Malformed) return { code: "bad-signature", detail: `agreement ${id}: ${hash.message}` };
  if ((await attempt(() => hashInHand(message))) !== hash) {
    return { code: "other-bytes", detail: `it proves agreement ${id}, whose terms are not the ones in hand; they have the hash sha256:${hash}` };
  }
  return {
    ...facts, agreement: { id, version, hash, signers: agreement.signatures.map(({ subject }) => subject) },
    code: "verified", detail: `${provider} and ${consumer} both signed these terms, as version ${version} of agreement ${id}`,
  };
}

/** The first signature brings the terms, and the others accept their hash. @param {Agreement} agreement @param {string} ledger */
async function signedHash({ provider, consumer, signatures }, ledger) {
  let hash;
  for (const { subject, key, jws } of signatures) {
    const statement = parseStatement(jws);
    need(await signedBy(statement, key), `the signature of ${subject} is false`);
    const { aud, type, body } = readJSON(statement.payload, saidShape);
    const accepted = toHex(fromHex(body.hash));
    need((Array.isArray(aud) && aud.length === 1 ? aud[0] : aud) === ledger, `the statement of ${subject} is made out to another ledger`);
    if (hash) {
      need(type === "accept" && accepted === hash, `${subject} does not accept the terms that were proposed`);
    } else {
      need(body.terms !== undefined, `${subject} proposes no terms`);
      hash = await termsHash(body.terms);
    }
  }
  for (const party of [provider, consumer]) {
    need(signatures.some(({ subject }) => ownerOf(subject) === party), `it has no signature of ${party}`);
  }
  return /** @type {string} */ (hash);
}

/** @param {unknown} terms */
const termsHash = async (terms) => toHex(await sha256(utf8(canonical(terms))));

/** @param {Message} message */
const hashInHand = async (message) => ("digest" in message ? toHex(message.digest) : termsHash(parseJSON(utf8(cleanText(message.body)))));
