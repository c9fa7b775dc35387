// The files that people hand over. One that breaks its format throws Malformed, and gives no verdict.

import { cleanText, fromBase64, fromHex, utf8 } from "./bytes.js";
import { list, object, optional, raw, readJSON, text, uint } from "./json.js";
import { secretID } from "./secret.js";
import { extend, newTrust } from "./trust.js";
import { attempt, Malformed, need, Refusal } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Shape } from "./json.js" */
/** @import { Receipt, Trust } from "./trust.js" */

export const maxFile = 16 << 20;
const tlogProofPrefix = "c2sp.org/tlog-proof@v";

/** @type {Shape<bigint>} */
const index = (value, name) => {
  const found = optional(uint)(value, name);
  need(found !== undefined, "an index is missing");
  return found;
};

/** @type {Shape<Bytes>} */
const entry = (value, name) => {
  const bytes = fromBase64(text(value, name));
  need(bytes.length > 0 && bytes.length <= 65535, "an entry is missing or too large");
  return bytes;
};

/** @type {Shape<Bytes[]>} */
const proof = (value, name) => {
  const path = list(text)(value, name).map(fromBase64);
  need(path.length <= 64 && path.every((hash) => hash.length === 32), "a proof is up to 64 hashes of 32 bytes");
  return path;
};

const proved = { index, entry, proof };
const handovers = list(object({ ...proved, checkpoint: text }));
const receiptShape = object({ format: text, ...proved, checkpoint: text, key: optional(object(proved)), handovers, consistency: proof });
const trustShape = object({ format: text, ledger: text, genesis: entry, handovers });
const secretShape = object({ format: text, id: text, topics: text, created: raw, secret: text });

/** @param {string} source @param {RegExp} space Matches one character. */
function trim(source, space) {
  let [start, end] = [0, source.length];
  while (start < end && space.test(source.charAt(start))) start++;
  while (end > start && space.test(source.charAt(end - 1))) end--;
  return source.slice(start, end);
}

/** @param {Bytes} bytes */
function fileText(bytes) {
  need(bytes.length <= maxFile, "it is larger than 16 MiB");
  return trim(cleanText(bytes), /[ \t\n]/);
}

/**
 * Says what a file calls itself. It is lax, for sorting files and explaining a refusal.
 * @param {string} source @returns {{kind?: string, version?: string}}
 */
function claimOf(source) {
  if (source.startsWith(tlogProofPrefix)) return { kind: "receipt", version: "1" };
  return /"format"\s*:\s*"foil-(?<kind>receipt|trust|secret)\\?\/(?<version>[1-9]\d{0,8})"/.exec(source)?.groups ?? {};
}

/** Guesses the part that a dropped file plays. @param {Bytes} bytes */
export async function guessPart(bytes) {
  const source = await attempt(() => fileText(bytes));
  if (source instanceof Malformed) return "message";
  return claimOf(source).kind ?? (/^e[\w-]+\.\.[\w-]+$/.test(source) ? "signature" : "message");
}

/**
 * @template {{format: string}} T
 * @param {string} source @param {string} kind @param {Shape<T>} shape
 */
async function readFormat(source, kind, shape) {
  const file = await attempt(() => readJSON(utf8(source), shape));
  if (!(file instanceof Malformed) && file.format === `foil-${kind}/1`) return file;
  const claim = claimOf(source);
  need(claim.kind, `it is not a ${kind} file, which is JSON with "format": "foil-${kind}/1"`);
  need(claim.kind === kind, `it is a ${claim.kind} file, not a ${kind} file`);
  need(claim.version === "1", `it has format ${claim.version}; use a newer copy of this page`);
  throw new Malformed(`it is damaged: ${file instanceof Malformed ? file.message : "its format is misspelt"}`);
}

/** Checks the form of a receipt or a tlog-proof, and proves nothing. @param {Bytes} bytes @returns {Promise<Receipt>} */
export async function readReceipt(bytes) {
  const source = fileText(bytes);
  if (source.startsWith(tlogProofPrefix)) return readTlogProof(source);
  const receipt = await readFormat(source, "receipt", receiptShape);
  need(receipt.checkpoint, "it is damaged: the checkpoint is missing");
  return receipt;
}

/** @param {string} source @returns {Receipt} */
function readTlogProof(source) {
  need(utf8(source).length <= 128 << 10, "a tlog-proof has at most 128 KiB");
  const [version, extra = "", place = "", ...rest] = source.split("\n").map((line) => trim(line, /[ \t]/));
  const blank = rest.indexOf("");
  need(version === tlogProofPrefix + "1", "it is not a tlog-proof of version 1");
  need(extra.startsWith("extra ") && /^index (0|[1-9]\d*)$/.test(place) && blank >= 0,
    "a tlog-proof needs an extra line with the entry, an index line, the proof, an empty line and the checkpoint");
  return {
    index: readJSON(utf8(place.slice("index ".length)), index),
    entry: entry(extra.slice("extra ".length), "the entry"),
    proof: proof(rest.slice(0, blank), "the proof"),
    checkpoint: rest.slice(blank + 1).join("\n") + "\n",
    key: undefined, handovers: [], consistency: [],
  };
}

/** Reads a trust file, and checks each handover in it. @param {Bytes} bytes @returns {Promise<Trust>} */
export async function readTrust(bytes) {
  const file = await readFormat(fileText(bytes), "trust", trustShape);
  const trust = await newTrust(file.genesis);
  need(trust.ledger === file.ledger, "it is damaged: its genesis is not of the ledger that it names");
  return extend(trust, file.handovers).catch((error) => {
    throw error instanceof Refusal ? new Malformed(`it is damaged: ${error.message}`) : error;
  });
}

/** @param {Bytes} bytes */
export async function readSecret(bytes) {
  const file = await readFormat(fileText(bytes), "secret", secretShape);
  const secret = fromHex(file.secret);
  need(secret.length === 32 && (await secretID(secret)) === file.id.toLowerCase(), "it is damaged: export the secret again");
  return secret;
}

/** Forgives what an editor adds. Unlike a body, a detached signature is not hashed as a file. @param {Bytes} bytes */
export function readSignature(bytes) {
  const signature = trim(fileText(bytes), /\p{White_Space}/u);
  need(signature, "it is empty");
  return signature;
}
