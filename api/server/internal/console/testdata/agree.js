// Runs the cases of TestVerifiersAgree through the browser's verifier.

import { fromBase64 } from "../web/verify/bytes.js";
import { readReceipt, readSecret, readTrust } from "../web/verify/files.js";
import { verify } from "../web/verify/judge.js";
import { attempt, Malformed } from "../web/verify/verdict.js";
/** @import { Trust } from "../web/verify/trust.js" */

/** Files are indexes into the list of them. @typedef {Record<"trust" | "receipt" | "body" | "digest" | "secret", number> & Record<"signature" | "topic", string>} Case */

/** @param {string} url */
export async function judgeAll(url) {
  /** @type {{files: string[], cases: Case[]}} */
  const { files, cases } = await (await fetch(url)).json();
  /** @param {number} index */
  const file = (index) => fromBase64(files[index] ?? "");
  /** @type {Promise<Trust | Malformed>[]} */
  const trusts = [];
  /** @param {Case} c */
  async function judge(c) {
    const trust = await (trusts[c.trust] ??= attempt(() => readTrust(file(c.trust))));
    const receipt = await attempt(() => readReceipt(file(c.receipt)));
    if (trust instanceof Malformed || receipt instanceof Malformed) return { code: "unreadable" };
    const inHand = c.digest ? { digest: file(c.digest) } : { body: file(c.body), signature: c.signature };
    return verify({ ...inHand, topic: c.topic, secrets: c.secret ? [await readSecret(file(c.secret))] : [] }, receipt, trust);
  }
  const verdicts = await Promise.all(cases.map(judge));
  return JSON.stringify(verdicts, (_, value) => (typeof value === "bigint" ? Number(value) : value));
}
