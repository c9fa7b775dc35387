import { decodeText, toBigInt } from "./bytes.js";
import { readDecision, readMessage, readNotice, Reader } from "./claim.js";
import { int, list, members, object, raw, readJSON, text, uint } from "./json.js";
import { readKey } from "./keys.js";
import { checkMember, checkSubject } from "./names.js";
import { rosterShape } from "./roster.js";
import { need, Newer } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Key } from "./keys.js" */

/** The standing of a claim that names no key, and that of one whose key was not registered. */
const unsigned = 0;
export const unknownKey = 2;

/** @typedef {ReturnType<typeof readMessage> & {observer: string, standing: number}} Sighting */
/** @typedef {{subject: string, key: Key}} Registration */
/** @typedef {Awaited<ReturnType<typeof readAgreement>>} Agreement */

/**
 * Of the bodies, at most the one that kind names is set.
 * @typedef {object} Body
 * @property {Awaited<ReturnType<typeof readGenesis>>} [genesis]
 * @property {ReturnType<typeof readHandover>} [handover]
 * @property {Registration} [registration]
 * @property {{outcome: number, subject: string, jws: Bytes}} [statement]
 * @property {Sighting} [message]
 * @property {ReturnType<typeof readNotice> & {observer: string}} [notice]
 * @property {Agreement} [agreement]
 * @property {ReturnType<typeof readDecision> & {observer: string}} [decision]
 */

/** @typedef {Body & {kind: string, time: number}} Entry */

/** @type {[name: string, read: (body: Bytes, kind: number) => Body | Promise<Body>][]} */
const kinds = [
  ["genesis", async (body) => ({ genesis: await readGenesis(body) })],
  ["handover", (body) => ({ handover: readHandover(body) })],
  ["seal", () => ({})],
  ["key", async (body) => ({ registration: await readRegistration(readJSON(body, object({ subject: text, key: raw }))) })],
  ["statement", (body) => ({ statement: readStatement(body) })],
  ["message", (body, kind) => ({ message: readObserved(body, kind, readMessage) })],
  ["notice", (body, kind) => ({ notice: readObserved(body, kind, readNotice) })],
  ["agreement", async (body) => ({ agreement: await readAgreement(body) })],
  ["decision", (body, kind) => ({ decision: readObserved(body, kind, readDecision) })],
];

/** @param {Bytes} encoded @returns {Promise<Entry>} */
export async function parseEntry(encoded) {
  need(encoded.length >= 10 && encoded.length <= 65535, "an entry has 10 to 65535 bytes");
  const [version, code = 0] = encoded;
  const known = kinds[code - 1];
  if (version !== 1 || !known) throw new Newer(`an entry of version ${version} and kind ${code} is from a newer Counterfoil`);
  const [kind, read] = known;
  const time = Number(BigInt.asIntN(64, toBigInt(encoded.subarray(2, 10))));
  return { kind, time, ...(await read(encoded.subarray(10), code)) };
}

const memberShape = object({ name: text, admins: list(raw), roles: list(text), attributes: members });
const genesisShape = object({ name: text, rules: int, members: list(memberShape), roster: rosterShape });

/** @param {Bytes} body */
async function readGenesis(body) {
  const genesis = readJSON(body, genesisShape);
  checkMember(genesis.name);
  for (const { name, admins, attributes } of genesis.members) {
    checkMember(name);
    need(admins.length > 0, `member ${name} has no admin key`);
    for (const admin of admins) await readKey(admin);
    for (const attribute of attributes.values()) text(attribute, "an attribute");
  }
  return genesis;
}

/** @param {Bytes} body */
function readHandover(body) {
  const handover = readJSON(body, object({ number: uint, roster: rosterShape }));
  need(handover.number > 0n, "handovers are numbered from 1");
  return handover;
}

/** @param {{subject: string, key: unknown}} found @returns {Promise<Registration>} */
async function readRegistration({ subject, key }) {
  checkSubject(subject);
  return { subject, key: await readKey(key) };
}

const signingShape = object({ subject: text, key: raw, jws: text });
const agreementShape = object({ id: uint, version: int, provider: text, consumer: text, signatures: list(signingShape) });

/** @param {Bytes} body */
async function readAgreement(body) {
  const agreement = readJSON(body, agreementShape);
  const { id, version, provider, consumer, signatures } = agreement;
  need(id > 0n && version > 0n && provider !== consumer, "an agreement needs an id, a version and two parties");
  need(signatures.length === 2 || signatures.length === 3, "an agreement needs two signatures, or three with an approval");
  checkMember(provider);
  checkMember(consumer);
  return { ...agreement, signatures: await Promise.all(signatures.map(async (s) => ({ jws: s.jws, ...(await readRegistration(s)) }))) };
}

/** @param {Bytes} body */
function readStatement(body) {
  const r = new Reader(body);
  const statement = { outcome: r.number(2), subject: decodeText(r.sized(1)), jws: r.rest };
  checkSubject(statement.subject);
  return statement;
}

/**
 * @template {object} Claim
 * @param {Bytes} body @param {number} kind @param {(r: Reader) => Claim} readClaim
 */
function readObserved(body, kind, readClaim) {
  const r = new Reader(body);
  const observer = decodeText(r.sized(1));
  const standing = r.number(1);
  checkSubject(observer);
  need(r.number(1) === kind, "it holds a claim of another kind");
  const claim = readClaim(r);
  const signed = "signature" in claim && claim.signature !== undefined;
  need(signed === (standing !== unsigned), "the standing does not fit the claim");
  return { ...claim, observer, standing };
}
