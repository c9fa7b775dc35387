// The verifier in this folder follows docs/formats.md check by check, and a test
// holds it to the verdicts of the Go one. It touches neither the page nor the network.

/** The causes of a verdict, as people read them. Only the first two are a yes. */
export const words = {
  "verified": "verified",
  "logged-unsigned": "logged but unsigned",
  "bad-signature": "bad signature",
  "unknown-key": "unknown key",
  "key-revoked": "key revoked when logged",
  "key-compromised": "key compromised when logged",
  "key-expired": "key expired when logged",
  "key-not-yet-valid": "key not yet valid when logged",
  "key-wrong-purpose": "key has the wrong purpose",
  "member-suspended": "member suspended when logged",
  "wrong-topic": "signed for another topic",
  "no-right": "signer has no right to the topic",
  "other-bytes": "receipt for other bytes",
  "secret-needed": "secret needed",
  "too-few-validators": "too few validators",
  "another-ledger": "another ledger",
  "retired-validators": "vouched only by retired validators",
  "damaged-receipt": "damaged receipt",
  "newer-format": "newer format",
};

/** @typedef {keyof typeof words} Code */

/**
 * What was proved about the message in hand, and nothing else. Times are in
 * milliseconds since 1970.
 * @typedef {object} Facts
 * @property {string} [ledger]
 * @property {bigint} [index]
 * @property {number} [logged]
 * @property {string} [observer]
 * @property {string} [topic]
 * @property {boolean} [canonical] Set if the observer saw other bytes with the same canonical form.
 * @property {string} [subject]
 * @property {string} [key]
 * @property {number} [signed] By the signer's own clock.
 * @property {string} [run]
 * @property {bigint} [seq]
 * @property {string} [source] Set if the signer is a gateway.
 * @property {bigint} [under] The agreement or contract that the signer names.
 * @property {string} [sealed] How much of the payload is encrypted.
 * @property {string} [discrepancy] Set if the observer logged another delivery than was signed.
 * @property {string} [secret] The id of a secret that is not in hand.
 * @property {string} [difference] What alone parts the message from the logged one.
 * @property {{id: bigint, version: bigint, hash: string, signers: string[]}} [agreement]
 */

/** @typedef {Facts & {code: Code, detail: string}} Verdict */

/** Input breaks its format. Any other error is the browser's, and gives no verdict. */
export class Malformed extends Error {}

/** Input was written by a later version. */
export class Newer extends Malformed {}

/** A receipt, a checkpoint or a handover proves nothing. */
export class Refusal extends Error {
  /** @param {Code} code @param {string} detail */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/**
 * @param {unknown} condition
 * @param {string} fault
 * @returns {asserts condition}
 */
export function need(condition, fault) {
  if (!condition) throw new Malformed(fault);
}

/**
 * Returns what read does, or else the fault that it found in its input.
 * @template T
 * @param {() => T | Promise<T>} read
 * @returns {Promise<T | Malformed>}
 */
export async function attempt(read) {
  try {
    return await read();
  } catch (error) {
    if (error instanceof Malformed) return error;
    throw error;
  }
}
