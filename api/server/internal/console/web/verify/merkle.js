// Proofs in an RFC 6962 tree, checked as RFC 9162 describes in 2.1.3.2 and 2.1.4.2.

import { equal, sha256 } from "./bytes.js";
/** @import { Bytes } from "./bytes.js" */

/** @typedef {{size: bigint, root: Bytes}} Tree */

/** @param {Bytes} entry */
export const leafHash = (entry) => sha256([0], entry);

/**
 * Climbs from a node to the root. The result also has the root of the tree that
 * ends with that node, and is undefined if the path has the wrong length.
 * @param {bigint} index @param {bigint} last The last index on the node's level.
 * @param {Bytes} node @param {Bytes[]} path
 */
async function climb(index, last, node, path) {
  let root = node;
  let older = node;
  for (const sibling of path) {
    if (last === 0n) return undefined;
    if (index & 1n || index === last) {
      root = await sha256([1], sibling, root);
      older = await sha256([1], sibling, older);
      while (index !== 0n && !(index & 1n)) [index, last] = [index >> 1n, last >> 1n];
    } else {
      root = await sha256([1], root, sibling);
    }
    [index, last] = [index >> 1n, last >> 1n];
  }
  return last === 0n ? { root, older } : undefined;
}

/** @param {Tree} tree @param {bigint} index @param {Bytes} leaf @param {Bytes[]} path */
export async function includes(tree, index, leaf, path) {
  const top = index < tree.size ? await climb(index, tree.size - 1n, leaf, path) : undefined;
  return top !== undefined && equal(top.root, tree.root);
}

/** Reports whether path proves that tree begins with older. @param {Tree} tree @param {Tree} older @param {Bytes[]} path */
export async function extendsTree(tree, older, path) {
  if (older.size === 0n || older.size > tree.size) return false;
  if (older.size === tree.size) return path.length === 0 && equal(older.root, tree.root);
  let [index, last] = [older.size - 1n, tree.size - 1n];
  while (index & 1n) [index, last] = [index >> 1n, last >> 1n];
  const [node, ...rest] = index === 0n ? [older.root, ...path] : path;
  const top = node && (await climb(index, last, node, rest));
  return top !== undefined && equal(top.older, older.root) && equal(top.root, tree.root);
}
