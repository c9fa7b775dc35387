// A secret keys the digest of a claim, or levels of its topic, so that they cannot be guessed.

import { concat, toHex, utf8 } from "./bytes.js";
import { topicFromWire } from "./names.js";
/** @import { Bytes } from "./bytes.js" */

/** @param {Bytes} secret @param {string} label @param {Bytes} value */
async function mac(secret, label, value) {
  const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return toHex(new Uint8Array(await crypto.subtle.sign("HMAC", key, concat(utf8(label), [0], value))));
}

/** @param {Bytes} secret */
export const secretID = async (secret) => (await mac(secret, "id", new Uint8Array())).slice(0, 32);

/** Returns hexadecimal. @param {Bytes} secret @param {Bytes} digest */
export const keyedDigest = (secret, digest) => mac(secret, "digest", digest);

/** @param {Bytes} secret @param {string} topic @param {bigint} levels Has bit i set if level i is keyed. */
export async function keyedTopic(secret, topic, levels) {
  const parts = topic.split("/").map(async (level, i) =>
    (levels >> BigInt(i)) & 1n ? "~" + (await mac(secret, "level", utf8(level))).slice(0, 24) : level);
  return topicFromWire((await Promise.all(parts)).join("/"));
}
