import { sha256, toHex, utf8 } from "./bytes.js";
import { quote } from "./json.js";
import { need } from "./verdict.js";

const maxTopic = 1024;
const forbidden = /[.+#*\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** @param {string} topic */
export function checkTopic(topic) {
  need(topic !== "" && utf8(topic).length <= maxTopic, `a topic has 1 to ${maxTopic} bytes`);
  need(topic.search(forbidden) < 0, `topic ${quote(topic)} holds a dot, a wildcard or a control character`);
}

/** @param {string} name */
export function checkMember(name) {
  need(/^[a-z0-9][a-z0-9_-]{0,62}$/.test(name), `${quote(name)} is not the name of a member, a node or a ledger`);
}

/** @param {string} name */
export function checkSubject(name) {
  const [member = "", ...path] = name.split("/");
  checkMember(member);
  need(name.length <= 255 && path.every((part) => /^[A-Za-z0-9][\w.:-]*$/.test(part)), `${quote(name)} is not the name of a subject`);
}

/** Returns the member whose namespace holds a topic or a subject. @param {string} name */
export const ownerOf = (name) => name.split("/", 1).join("");

/** Spells a routing key or an MQTT topic name as a topic. @param {string} name */
export async function topicFromWire(name) {
  if (name === "") return "%";
  const topic = name.replaceAll(".", "/").replace(forbidden, (c) => toHex(utf8(c)).toUpperCase().replace(/../g, "%$&"));
  const bytes = utf8(topic);
  if (bytes.length <= maxTopic) return topic;
  const suffix = "%~" + toHex(await sha256(bytes)).slice(0, 32);
  // In a stream, the decoder holds back a character that is cut in two.
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.subarray(0, maxTopic - suffix.length), { stream: true }) + suffix;
}
