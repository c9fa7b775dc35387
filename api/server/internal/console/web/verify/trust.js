// What a receipt proves before any message is looked at: checks H1 to H4 and 1 to 6.

import { equal, toHex } from "./bytes.js";
import { openCheckpoint, splitCheckpoint } from "./checkpoint.js";
import { parseEntry, unknownKey } from "./entry.js";
import { extendsTree, includes, leafHash } from "./merkle.js";
import { cosigners } from "./roster.js";
import { attempt, Malformed, need, Newer, Refusal } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Checkpoint } from "./checkpoint.js" */
/** @import { Entry, Registration } from "./entry.js" */
/** @import { Tree } from "./merkle.js" */
/** @import { Node } from "./roster.js" */

/** @typedef {{index: bigint, entry: Bytes, proof: Bytes[]}} Proved */
/** @typedef {Proved & {checkpoint: string}} Handover */
/** @typedef {Handover & {key: Proved | undefined, handovers: Handover[], consistency: Bytes[]}} Receipt */

/**
 * The part of the log that one roster vouches for.
 * @typedef {object} Term
 * @property {Node[]} roster
 * @property {Tree} seal The last checkpoint of the term before. Larger sizes are this term's.
 * @property {boolean} retires Whether it began with a change of validators.
 */

/** @typedef {{ledger: string, fingerprint: string, terms: Term[]}} Trust */
/** @typedef {{index: bigint, entry: Entry, checkpoint: Checkpoint, key: Registration | undefined}} Opened */

/** @param {string} detail */
const damaged = (detail) => new Refusal("damaged-receipt", detail);

/** @param {string} detail */
const retired = (detail) => new Refusal("retired-validators", detail);

/** @param {Bytes} encodedGenesis @returns {Promise<Trust>} */
export async function newTrust(encodedGenesis) {
  const { genesis } = await parseEntry(encodedGenesis);
  need(genesis, "a ledger begins with a genesis entry");
  const fingerprint = toHex(await leafHash(encodedGenesis));
  const first = { roster: genesis.roster, seal: { size: 0n, root: new Uint8Array(32) }, retires: false };
  return { ledger: `${genesis.name}/${fingerprint}`, fingerprint, terms: [first] };
}

/**
 * Follows handovers from the genesis, and returns trust with those that go beyond it.
 * @param {Trust} trust @param {Handover[]} handovers @returns {Promise<Trust>}
 */
export async function extend(trust, handovers) {
  const terms = [...trust.terms];
  for (const [before, handover] of handovers.entries()) {
    const number = before + 1;
    const next = await follow(trust.ledger, /** @type {Term} */ (terms[before]), number, handover).catch((error) => {
      throw error instanceof Refusal ? new Refusal(error.code, `handover ${number}: ${error.message}`) : error;
    });
    if (!sameSeal((terms[number] ??= next), next)) {
      throw retired(`handover ${number} is not the one that the trust file pins, so its signers have sealed two histories`);
    }
  }
  return { ...trust, terms };
}

/** @param {Term} a @param {Term} b */
const sameSeal = (a, b) => a.seal.size === b.seal.size && equal(a.seal.root, b.seal.root);

/** Reports whether two trusts in one ledger pin different histories. @param {Trust} a @param {Trust} b */
export const diverge = (a, b) => a.terms.some((term, number) => !sameSeal(term, b.terms[number] ?? term));

/** @param {string} ledger @param {Term} from @param {number} number @param {Handover} handover @returns {Promise<Term>} */
async function follow(ledger, from, number, handover) {
  const seal = await openCheckpoint(handover.checkpoint, ledger, from.roster);
  if (seal.size !== handover.index + 1n || seal.size <= from.seal.size) {
    throw damaged("its checkpoint does not end with it, after the handover before");
  }
  await prove(handover, seal, "its entry");
  const next = (await parseProved(handover)).handover;
  if (next?.number !== BigInt(number)) throw damaged("its entry is not the handover of that number");
  return { roster: next.roster, seal, retires: cosigners(from.roster) !== cosigners(next.roster) };
}

/** @param {Proved} proved @param {Tree} tree @param {string} what */
async function prove({ index, entry, proof }, tree, what) {
  if (!(await includes(tree, index, await leafHash(entry), proof))) throw damaged(`${what} is not proved to be in the checkpoint`);
}

/** Comes after the proof, so that "newer" is the validators' word and no effect of damage. @param {Proved} proved */
async function parseProved({ entry }) {
  const parsed = await attempt(() => parseEntry(entry));
  if (parsed instanceof Newer) throw new Refusal("newer-format", `${parsed.message}; use a newer copy of this page`);
  if (parsed instanceof Malformed) throw damaged(`an entry is malformed: ${parsed.message}`);
  return parsed;
}

/** Proves a receipt for an entry of any kind, or throws a Refusal. @param {Receipt} receipt @param {Trust} trust @returns {Promise<Opened>} */
export async function openReceipt(receipt, trust) {
  const extended = await extend(trust, receipt.handovers);
  const checkpoint = await openInTerm(extended, receipt.checkpoint);
  await prove(receipt, checkpoint, "the entry");
  // Only the trust file can demand the proof, since a forger would leave the
  // handover out of the receipt. One that is offered is always checked.
  if (pinOf(trust, checkpoint.size) || receipt.consistency.length > 0) {
    await checkPin(pinOf(extended, checkpoint.size), checkpoint, receipt.consistency);
  }
  const entry = await parseProved(receipt);
  return { index: receipt.index, entry, checkpoint, key: receipt.key && (await proveKey(receipt.key, receipt.index, entry, checkpoint)) };
}

/** Opens a checkpoint under the roster that its size belongs to. @param {Trust} trust @param {string} note */
async function openInTerm({ ledger, terms }, note) {
  const { size } = await splitCheckpoint(note, ledger);
  const earlier = terms.filter((term) => term.seal.size < size);
  const term = /** @type {Term} */ (earlier.pop());
  try {
    return await openCheckpoint(note, ledger, term.roster);
  } catch (error) {
    if (!(error instanceof Refusal) || error.code !== "too-few-validators") throw error;
    for (const { roster } of earlier) {
      if (await openCheckpoint(note, ledger, roster).catch(() => undefined)) {
        throw retired(`the checkpoint has size ${size}, and the validators that signed it had handed over before that`);
      }
    }
    if (term === terms.at(-1)) error.message += "; if the validators have changed, the receipt or the trust file must hold the handovers";
    throw error;
  }
}

/** Returns what the validators for a size sealed, if they have retired. @param {Trust} trust @param {bigint} size */
const pinOf = ({ terms }, size) => terms.find((term) => term.retires && term.seal.size >= size)?.seal;

/** @param {Tree | undefined} seal @param {Tree} checkpoint @param {Bytes[]} consistency */
async function checkPin(seal, checkpoint, consistency) {
  if (!seal) throw damaged("it has a consistency proof, but neither it nor the trust file has the handover that the proof leads to");
  if (await extendsTree(seal, checkpoint, consistency)) return;
  if (consistency.length === 0 && checkpoint.size < seal.size) {
    throw retired(`they handed over at size ${seal.size}, and the receipt has no consistency proof to that; fetch it again from any node`);
  }
  throw retired(`the checkpoint is not proved to be part of the log that they handed over at size ${seal.size}`);
}

/** @param {Proved} proved @param {bigint} index @param {Entry} entry @param {Tree} checkpoint */
async function proveKey(proved, index, { message }, checkpoint) {
  if (!message?.signature) throw damaged("it has a key, but its entry is not of a signed message");
  await prove(proved, checkpoint, "the key");
  const { kind, registration } = await parseProved(proved);
  if (!registration) throw damaged(`in place of a key it has a ${kind} entry`);
  if (registration.key.id !== message.signature.key) throw damaged("its key is not the one that its entry names");
  if (proved.index > index && message.standing !== unknownKey) throw damaged("its key was registered after the message was logged");
  return registration;
}
