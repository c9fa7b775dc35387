// A claim is an observer's word, as the observer signed it.

import { decodeText, toBase64URL, toBigInt, toHex } from "./bytes.js";
import { checkSubject, checkTopic } from "./names.js";
import { need, Newer } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */

export const year10000 = 253402300800000;
const maxNumber = BigInt(Number.MAX_SAFE_INTEGER);

/** Takes values off the front of some bytes. */
export class Reader {
  /** @param {Bytes} bytes */
  constructor(bytes) {
    this.rest = bytes;
  }

  /** @param {number} length */
  take(length) {
    need(length <= this.rest.length, "it is cut short");
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }

  uint64() {
    return toBigInt(this.take(8));
  }

  /** @param {number} length */
  number(length) {
    return Number(toBigInt(this.take(length)));
  }

  /** Takes bytes that follow their length. @param {1 | 2} width */
  sized(width) {
    return this.take(this.number(width));
  }
}

/** @param {number} time */
function checkSeen(time) {
  need(time < year10000, "the observer's time is outside the years 1970 to 9999");
  return time;
}

/** @param {Bytes} bytes @param {number} limit */
function boundedText(bytes, limit) {
  need(bytes.length <= limit, `a text has more than ${limit} bytes`);
  return decodeText(bytes);
}

/** @param {Bytes} bytes */
function word(bytes) {
  const decoded = decodeText(bytes);
  need(/^[a-z][a-z0-9-]{0,62}$/.test(decoded), "a word must be up to 63 lower-case letters, digits and hyphens");
  return decoded;
}

const tags = {
  brokerUser: 1, vhost: 2, queue: 3, delivery: 4, redelivered: 5, conversation: 6, derivedFrom: 7,
  agreement: 8, dataType: 9, number: 10, checked: 11, canonical: 12, keyed: 0x81,
};
const critical = 0x80;

/** @param {number} tag @param {Bytes} value @returns {boolean | undefined} Undefined for an unknown tag. */
function wellFormed(tag, value) {
  switch (tag) {
    case tags.brokerUser: case tags.vhost: case tags.queue: case tags.conversation: case tags.dataType:
      return value.length > 0;
    case tags.delivery: case tags.redelivered:
      return value.length === 0;
    case tags.derivedFrom: case tags.canonical:
      return value.length === 32;
    case tags.agreement: case tags.number:
      return value.length === 8 && toBigInt(value) > 0n;
    case tags.checked:
      return value.length === 1 && value[0] !== 0;
    case tags.keyed:
      return value.length === 21 && (value[16] === 0 || value[16] === 1);
  }
  return undefined;
}

/** @param {Reader} r */
function readFields(r) {
  /** @type {Map<number, Bytes>} */
  const found = new Map();
  for (let last = 0; r.rest.length > 0; ) {
    const tag = r.number(1);
    const value = r.sized(2);
    need(tag > last, "the fields are repeated or out of order");
    const sound = wellFormed(tag, value);
    if (sound === undefined && tag & critical) throw new Newer(`field ${tag} is from a newer Counterfoil`);
    need(sound !== false, `field ${tag} is malformed`);
    found.set((last = tag), value);
  }
  /** @param {number} tag */
  const bytes = (tag) => found.get(tag) ?? new Uint8Array();
  /** @param {number} tag */
  const text = (tag) => boundedText(bytes(tag), 255);
  const fields = {
    brokerUser: text(tags.brokerUser), vhost: text(tags.vhost), queue: text(tags.queue), conversation: text(tags.conversation),
    delivery: found.has(tags.delivery), redelivered: found.has(tags.redelivered),
    derivedFrom: toHex(bytes(tags.derivedFrom)), canonical: toHex(bytes(tags.canonical)),
    agreement: toBigInt(bytes(tags.agreement)), dataType: text(tags.dataType), number: toBigInt(bytes(tags.number)),
    checked: bytes(tags.checked)[0] ?? 0,
    keyed: found.has(tags.keyed) ? readKeyed(new Reader(bytes(tags.keyed))) : undefined,
  };
  need(fields.agreement || (!fields.dataType && !fields.number), "a data type or a delivery number needs an agreement");
  need(fields.number <= maxNumber && fields.checked <= 2, "a field is out of range");
  return fields;
}

/** @param {Reader} r */
function readKeyed(r) {
  const keyed = { secret: toHex(r.take(16)), digest: r.number(1) === 1, levels: toBigInt(r.take(4)) };
  need(!(keyed.levels & 1n), "the first level of a topic names its owner and cannot be keyed");
  need(keyed.digest || keyed.levels, "the secret conceals neither the digest nor a level");
  return keyed;
}

/** @param {Reader} r */
export function readMessage(r) {
  const [digest, size, seen, topicBytes, signed] = [toHex(r.take(32)), r.uint64(), r.number(8), r.sized(2), r.number(1)];
  need(signed <= 1, "the signature marker is not 0 or 1");
  const signature = signed ? { key: toBase64URL(r.take(32)), run: toBase64URL(r.take(16)), seq: r.uint64(), hash: toHex(r.take(32)) } : undefined;
  // A critical field may change what the rest means, so it is looked for first.
  const fields = readFields(r);
  const topic = decodeText(topicBytes);
  checkTopic(topic);
  need(signature || !fields.checked, "an unsigned message has no signature to check");
  return { digest, size, seen: checkSeen(seen), topic, signature, ...fields };
}

/** @param {Reader} r */
export function readNotice(r) {
  const notice = { seen: checkSeen(r.number(8)), event: word(r.sized(1)), detail: boundedText(r.sized(2), 2048) };
  need(r.rest.length === 0, "bytes follow the detail");
  return notice;
}

/** @param {Reader} r */
export function readDecision(r) {
  const decision = {
    first: checkSeen(r.number(8)), last: checkSeen(r.number(8)), count: r.uint64(), permit: r.number(1),
    agreement: r.uint64(), contract: r.uint64(), subject: decodeText(r.sized(1)), resource: boundedText(r.sized(2), 1024),
    action: word(r.sized(1)), kind: word(r.sized(1)), code: word(r.sized(1)),
    policy: decodeText(r.sized(1)), reason: boundedText(r.sized(2), 2048),
  };
  need(r.rest.length === 0, "bytes follow the reason");
  need(decision.permit <= 1 && decision.count >= 1n && decision.count <= maxNumber && decision.first <= decision.last, "a field is out of range");
  checkSubject(decision.subject);
  return decision;
}
