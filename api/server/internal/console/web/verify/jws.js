// Signed messages and statements: checks S1 to S3.

import { fromAnyBase64, fromBase64URL, fromChars, sha256, toBase64URL, toChars, toHex, utf8 } from "./bytes.js";
import { year10000 } from "./claim.js";
import { flag, Members, openObject, parseJSON, quote, raw, readJSON, text, uint } from "./json.js";
import { allowsLength, findAlgorithm, lowS, verifySignature } from "./keys.js";
import { checkTopic } from "./names.js";
import { attempt, Malformed, need } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Algorithm, Key } from "./keys.js" */

const messageType = "foil-message+jws";
const statementType = "foil-statement+jwt";
/** The characters in which a header of 8,192 bytes is written. */
const maxHeader = 10923;
const maxToken = 65535;
const maxSeq = 1n << 53n;

/**
 * A well-formed JWS. Nothing in it can be believed until signedBy says so.
 * @typedef {{algorithm: Algorithm, key: string, header: Bytes, payload: Bytes, input: Bytes, signature: Bytes}} JWS
 */

const commonShape = openObject({ alg: text, kid: text, typ: text, crit: raw, b64: raw });
const messageShape = openObject({
  topic: text, time: text, run: text, seq: uint, source: text, redelivered: flag,
  agreement: uint, number: uint, data_type: text, derived_from: text, sealed: text,
});

/** @param {string} compact @param {string} type @param {Bytes} [detachedPayload] @returns {JWS} */
function parseCompact(compact, type, detachedPayload) {
  const parts = compact.split(".", 4);
  const [head = "", middle = "", tail = ""] = parts;
  need(parts.length === 3, "a compact JWS is three parts joined by dots");
  need(head.length <= maxHeader, "the header is larger than 8192 bytes");
  const header = fromBase64URL(head, "the header");
  const { alg, kid, typ, crit, b64 } = readJSON(header, commonShape);
  const algorithm = findAlgorithm(alg);
  need(typ === type, `the header's typ is ${quote(typ)}, and must be ${quote(type)}`);
  need(crit === undefined && b64 === undefined, "the header has crit or b64, and no extension of JWS is supported");
  need(fromBase64URL(kid, "the header's kid").length === 32, "the header's kid is not a key id");
  const signature = fromBase64URL(tail, "the signature");
  need(allowsLength(algorithm, signature.length), `a signature of ${signature.length} bytes is not one of ${alg}`);
  need(!detachedPayload || middle === "", "a detached signature must have nothing between its two dots");
  const payload = detachedPayload ?? fromBase64URL(middle, "the payload");
  return { algorithm, key: kid, header, payload, signature, input: fromChars(`${head}.${middle || toBase64URL(payload)}`) };
}

/** @param {string} compact */
export function parseStatement(compact) {
  need(compact.length <= maxToken, "the statement is too large");
  return parseCompact(compact, statementType);
}

/** @param {JWS} jws @param {Key} key */
export const signedBy = async (jws, key) => jws.key === key.id && verifySignature(jws.algorithm, key, jws.input, jws.signature);

/** Identifies one act of signing, however it travelled (S3). @param {JWS} jws */
export const signatureHash = async (jws) => toHex(await sha256(jws.input, utf8("." + toBase64URL(lowS(jws.algorithm, jws.signature)))));

/** @typedef {NonNullable<Awaited<ReturnType<typeof parseMessage>>>} SignedMessage */

/**
 * Returns undefined if nothing presents itself as a signed message (S1), and
 * throws if something does and is malformed (S2).
 * @param {Bytes} body @param {string} [detached]
 */
export async function parseMessage(body, detached) {
  if (!detached && !(await claimsToBeMessage(body))) return undefined;
  need(!detached || detached.length <= maxToken, "the detached signature is too large");
  const jws = detached ? parseCompact(detached, messageType, body) : parseCompact(toChars(body), messageType);
  const header = readJSON(jws.header, messageShape);
  checkTopic(header.topic);
  if (header.source) checkTopic(header.source);
  need(fromBase64URL(header.run, "the header's run").length === 16, "the header's run is not 16 bytes");
  need(header.seq >= 1n && header.seq <= maxSeq, "the header's seq must be between 1 and 2^53");
  need(header.agreement < maxSeq && header.number < maxSeq, "the header's agreement and number must be below 2^53");
  need(header.agreement || (!header.number && !header.data_type), "the header's number and data type need an agreement");
  need(/^([a-z][a-z0-9_-]{0,63})?$/.test(header.data_type), "the header's data type is misspelt");
  need(/^([0-9a-f]{64})?$/.test(header.derived_from), "the header's derived_from must be 64 lower-case hexadecimal digits");
  need(["", "whole", "fields"].includes(header.sealed), `the header's sealed must be "whole" or "fields"`);
  return { ...jws, ...header, time: parseTime(header.time) };
}

/** It is lenient, so that a damaged message is reported as that and not passed on as unsigned. @param {Bytes} body */
async function claimsToBeMessage(body) {
  const start = toChars(body.subarray(0, maxHeader)).split(".", 1).join("");
  if (!start.startsWith("e")) return false;
  const digits = start.replace(/[\r\n]/g, "");
  const sound = digits.replace(/[^\w-].*/s, "");
  // What precedes a fault is kept, in whole groups of four.
  const whole = sound === digits && sound.length % 4 !== 1;
  const header = fromAnyBase64(whole ? sound : sound.slice(0, sound.length - (sound.length % 4)));
  if (header[0] !== "{".charCodeAt(0)) return false;
  const read = new Members();
  const broken = (await attempt(() => openObject({ typ: text })(parseJSON(header, read), "the header"))) instanceof Malformed;
  return read.get("typ") === messageType || (broken && toChars(header).includes(messageType));
}

/** Reads RFC 3339 as the ledger does, which is not as Date.parse does. @param {string} written */
function parseTime(written) {
  const fault = `the header's time, ${quote(written)}, is not in RFC 3339 form and the years 1970 to 9999`;
  const match = /^(\d{4}-\d\d-\d\d)T(\d\d?)(:\d\d:\d\d)(?:[.,](\d+))?(?:Z|([+-])([01]\d|2[0-4]):([0-5]\d|60))$/.exec(written);
  need(match, fault);
  const [, day, hour = "", rest, fraction = "", sign, hours = 0, minutes = 0] = match;
  const spelt = `${day}T${hour.padStart(2, "0")}${rest}.${fraction.padEnd(3, "0").slice(0, 3)}Z`;
  const local = new Date(spelt);
  const time = local.getTime() - (sign === "-" ? -1 : 1) * (Number(hours) * 60 + Number(minutes)) * 60000;
  need(local.toJSON() === spelt && time >= 0 && time < year10000, fault);
  return time;
}
