import { fromBase64, toHex } from "./bytes.js";
import { flag, list, object, text } from "./json.js";
import { checkEd25519 } from "./keys.js";
import { checkMember } from "./names.js";
import { need } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */
/** @import { Shape } from "./json.js" */

/** @type {Shape<Bytes>} */
const nodeKey = (value, name) => {
  const key = fromBase64(text(value, name));
  checkEd25519(key);
  return key;
};

const nodeShape = object({
  name: text, member: text, validator: flag, address: text,
  peer_key: nodeKey, consensus_key: nodeKey, checkpoint_key: nodeKey, log_key: nodeKey,
});

/** @typedef {ReturnType<typeof nodeShape>} Node */

const hostAndPort = /^([A-Za-z0-9][\w.-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\]):[1-9]\d{0,4}$/;

/** @param {string[]} all */
const distinct = (all) => new Set(all).size === all.length;

/**
 * No key and no member may count twice, or a quorum would be fewer parties than it seems.
 * @type {Shape<Node[]>}
 */
export const rosterShape = (value, name) => {
  const roster = list(nodeShape)(value, name);
  const validators = roster.filter((node) => node.validator);
  need(roster.length <= 64 && validators.length > 0, "a roster has 1 to 64 nodes, and a validator among them");
  for (const node of roster) {
    checkMember(node.name);
    checkMember(node.member);
    need(node.address === "" || hostAndPort.test(node.address), `the address of node ${node.name} is not host:port`);
  }
  need(distinct(roster.map((node) => node.name)), "two nodes have the same name");
  need(distinct(validators.map((node) => node.member)), "a member has two validators");
  const keys = roster.flatMap((node) => [node.peer_key, node.consensus_key, node.checkpoint_key, node.log_key]);
  need(distinct(keys.map(toHex)), "the roster lists a key twice");
  return roster;
};

/** Returns a text that is equal for rosters whose checkpoints the same keys sign. @param {Node[]} roster */
export const cosigners = (roster) => roster.filter((node) => node.validator).map((node) => toHex(node.checkpoint_key)).sort().join();
