import { equal, fromAnyBase64, fromBase64, sha256, toBase64, toBigInt, utf8 } from "./bytes.js";
import { quote } from "./json.js";
import { verifyEd25519 } from "./keys.js";
import { attempt, Malformed, need, Refusal } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Node } from "./roster.js" */

/** @typedef {{name: string, id: Bytes, signature: Bytes, canonical: boolean}} Line */
/** @typedef {{size: bigint, root: Bytes, signers: string[], validators: number}} Checkpoint */

const logKeyType = 0x01;
const cosignerKeyType = 0x04;

/** Takes a signed note apart, and checks only that it is of this ledger (C1, C2). @param {string} note @param {string} ledger */
export async function splitCheckpoint(note, ledger) {
  const split = await attempt(() => parseNote(note));
  if (split instanceof Malformed) throw new Refusal("damaged-receipt", `the checkpoint is malformed: ${split.message}`);
  if (split.ledger !== ledger) {
    throw new Refusal("another-ledger", `the checkpoint is of ${quote(split.ledger)}, and the trust file is for ${quote(ledger)}`);
  }
  return split;
}

/** @param {string} note */
function parseNote(note) {
  need(utf8(note).length <= 16384, "it is too large");
  need(!/[^\n -\uffff]/.test(note), "it holds a control character");
  const [ledger = "", size = "", encodedRoot = "", blank, ...lines] = note.split("\n");
  need(blank === "" && lines.pop() === "" && lines.length > 0 && lines.length <= 100, "it is not three lines, an empty one and signatures");
  const root = fromBase64(encodedRoot);
  need(/^[1-9]\d*$/.test(size) && BigInt(size) < 1n << 63n && root.length === 32, "it does not hold a size and a root hash");
  return { ledger, size: BigInt(size), root, text: `${ledger}\n${size}\n${encodedRoot}\n`, lines: lines.map(parseLine) };
}

/** @param {string} line @returns {Line} */
function parseLine(line) {
  const [, name, encoded] = /^\u2014 ([^\p{White_Space}+]+) ([A-Za-z0-9+/]+={0,2})$/u.exec(line) ?? [];
  need(name && encoded && encoded.length % 4 === 0, "a signature's line is malformed");
  const bytes = fromAnyBase64(encoded);
  need(bytes.length > 4, "a signature is too short");
  return { name, id: bytes.subarray(0, 4), signature: bytes.subarray(4), canonical: toBase64(bytes) === encoded };
}

/**
 * Returns what a checkpoint states, if a quorum of the roster's validators signed it.
 * @param {string} note @param {string} ledger @param {Node[]} roster
 * @returns {Promise<Checkpoint>}
 */
export async function openCheckpoint(note, ledger, roster) {
  const { size, root, text, lines } = await splitCheckpoint(note, ledger);
  const validators = roster.filter((node) => node.validator);
  /** @type {Set<string>} */
  const signers = new Set();
  for (const line of lines) {
    const validator = validators.find((node) => node.name === line.name);
    if (validator) {
      const signed = `cosignature/v1\ntime ${toBigInt(line.signature.subarray(0, 8))}\n${text}`;
      if (await checkLine(line, cosignerKeyType, [validator.checkpoint_key], signed, line.signature.subarray(8))) signers.add(line.name);
    } else if (line.name === ledger) {
      await checkLine(line, logKeyType, roster.map((node) => node.log_key), text, line.signature);
    }
  }
  const quorum = Math.floor((validators.length * 2) / 3) + 1;
  if (signers.size < quorum) {
    throw new Refusal("too-few-validators", `${signers.size} of the ${validators.length} validators signed the checkpoint, and it takes ${quorum}`);
  }
  return { size, root, signers: [...signers], validators: validators.length };
}

/**
 * Reports whether one of the keys signed. A line with none of their ids counts for
 * nothing, and a false one with such an id spoils the checkpoint (C3).
 * @param {Line} line @param {number} type @param {Bytes[]} keys @param {string} signed @param {Bytes} signature
 */
async function checkLine(line, type, keys, signed, signature) {
  let named = false;
  for (const key of keys) {
    if (!equal((await sha256(utf8(line.name), [0x0a, type], key)).subarray(0, 4), line.id)) continue;
    if (line.canonical && signature.length === 64 && (await verifyEd25519(key, utf8(signed), signature))) return true;
    // Ids are short enough for two log keys to share one, so look on.
    named = true;
  }
  if (named) throw new Refusal("damaged-receipt", `the checkpoint's signature by ${line.name} is false`);
  return false;
}
