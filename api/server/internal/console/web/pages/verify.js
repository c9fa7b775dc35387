import { get, getBytes, request } from "../api.js";
import { h, save } from "../ui/dom.js";
import { utc } from "../ui/format.js";
import { entryLink } from "../ui/links.js";
import { heading, messageOf, notice, remark } from "../ui/parts.js";
import { verifier } from "../ui/verifier.js";
import { sha256, toBase64, toHex } from "../verify/bytes.js";
import { parseMessage, signatureHash } from "../verify/jws.js";
import { keyedDigest, keyedTopic, secretID } from "../verify/secret.js";
import { attempt, Malformed } from "../verify/verdict.js";
/** @import { Child } from "../ui/dom.js" */
/** @import { Message } from "../verify/judge.js" */
/** @import { Verdict } from "../verify/verdict.js" */

export async function verifyPage() {
  const [trust, offline] = await Promise.all([getBytes("trust"), request("verify.html").then((response) => response.text())]);
  const withTrust = () => offline.replace('name="foil-trust" content=""', `name="foil-trust" content="${toBase64(trust)}"`);
  return [
    heading("Verify a message", "This browser checks every hash and signature itself.",
      h("button", { type: "button", onclick: () => save("verify.html", withTrust()) }, "Save as one offline file")),
    verifier({ trust: { name: "From this node", bytes: trust }, findReceipt, review }),
  ];
}

/** The node is told the digest and what identifies the signature, and never the body. @param {Message} message */
async function findReceipt(message) {
  const digest = "digest" in message ? message.digest : await sha256(message.body);
  const parsed = "body" in message ? await attempt(() => parseMessage(message.body, message.signature)) : undefined;
  const signed = parsed instanceof Malformed ? undefined : parsed;
  const topic = message.topic || signed?.topic;
  const lookup = {
    digest: toHex(digest),
    topic,
    signature: signed && { key: signed.key, run: signed.run, seq: Number(signed.seq), hash: await signatureHash(signed) },
    keyed: await Promise.all((message.secrets ?? []).map(async (secret) => ({
      secret: await secretID(secret), digest: await keyedDigest(secret, digest), topic: topic && (await keyedTopic(secret, topic, 0xfffffffen)),
    }))),
  };
  return getBytes("receipts", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(lookup) });
}

/** No receipt can tell what became of a key after the message was logged. @param {Verdict} verdict @returns {Promise<[Verdict, Child]>} */
async function review(verdict) {
  const { code, index, key, subject, logged = 0 } = verdict;
  const open = index !== undefined && entryLink(index, `Open entry ${index}`);
  if (!key) return [verdict, open && remark(open)];
  let since;
  try {
    since = (await get("keys/{id}", { id: key })).key.revoked?.compromised_since;
  } catch (error) {
    return [verdict, notice("warn", `The key may have been reported compromised since. ${messageOf(error)}`)];
  }
  if (!since) return [verdict, remark("This node knows of no compromise of the key. ", open)];
  const detail = `This node says that the key of ${subject} is reported compromised from ${utc(since)} UTC`;
  if (Date.parse(since) > logged) return [verdict, remark(`${detail}, after this was logged. `, open)];
  return code === "verified" ? [{ ...verdict, code: "key-compromised", detail }, remark(open)] : [verdict, remark(`${detail}. `, open)];
}
