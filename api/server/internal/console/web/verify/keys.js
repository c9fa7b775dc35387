// WebCrypto checks every signature. The arithmetic here only refuses keys that it
// would accept, and finds a parameter that it asks for.

import { concat, fromBase64URL, fromBigInt, hash, sha256, toBase64URL, toBigInt, utf8 } from "./bytes.js";
import { members, openObject, quote, text } from "./json.js";
import { Malformed, need } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */

/**
 * @typedef {object} Key
 * @property {string} id Its RFC 7638 thumbprint.
 * @property {string} kind A curve's name, or "RSA".
 * @property {Record<string, string>} jwk
 */

/** @typedef {{kind: string, scheme: string, hash: string}} Algorithm */

/** @type {Algorithm} */
const ed25519 = { kind: "Ed25519", scheme: "Ed25519", hash: "SHA-512" };

/** @type {Map<string, Algorithm>} */
const algorithms = new Map([
  ["EdDSA", ed25519],
  ["Ed25519", ed25519],
  ["ES256", { kind: "P-256", scheme: "ECDSA", hash: "SHA-256" }],
  ["ES384", { kind: "P-384", scheme: "ECDSA", hash: "SHA-384" }],
  ["ES512", { kind: "P-521", scheme: "ECDSA", hash: "SHA-512" }],
  ["PS256", { kind: "RSA", scheme: "RSA-PSS", hash: "SHA-256" }],
  ["PS384", { kind: "RSA", scheme: "RSA-PSS", hash: "SHA-384" }],
  ["PS512", { kind: "RSA", scheme: "RSA-PSS", hash: "SHA-512" }],
  ["RS256", { kind: "RSA", scheme: "RSASSA-PKCS1-v1_5", hash: "SHA-256" }],
]);

/** The bytes in a coordinate, and the order of the group. */
const curves = new Map([
  ["P-256", { size: 32, order: 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n }],
  ["P-384", { size: 48, order: 0xffffffffffffffffffffffffffffffffffffffffffffffffc7634d81f4372ddf581a0db248b0a77aecec196accc52973n }],
  ["P-521", { size: 66, order: 0x1fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffa51868783bf2f966b7fcc0148f709a5d03bb5c9b8899c47aebb6fb71e91386409n }],
]);

/** @param {string} name */
export function findAlgorithm(name) {
  const algorithm = algorithms.get(name);
  need(algorithm, `the algorithm ${quote(name)} is not supported`);
  return algorithm;
}

/** Reports whether some key makes signatures of this length. @param {Algorithm} algorithm @param {number} length */
export function allowsLength({ kind }, length) {
  return kind === "RSA" ? length >= 256 && length <= 1024 : length === 2 * (curves.get(kind)?.size ?? 32);
}

/**
 * Returns the one form that stands for a signature. Anyone can turn ECDSA's (r, s) into (r, n - s).
 * @param {Algorithm} algorithm @param {Bytes} signature
 */
export function lowS({ kind }, signature) {
  const curve = curves.get(kind);
  if (!curve) return signature;
  const s = toBigInt(signature.subarray(curve.size));
  const other = curve.order - s;
  return other > 0n && other < s ? concat(signature.subarray(0, curve.size), fromBigInt(other, curve.size)) : signature;
}

const jwkShape = openObject({ crv: text, e: text, kty: text, n: text, x: text, y: text });

/** Reads a public JWK of a supported kind and strength. @param {unknown} value @returns {Promise<Key>} */
export async function readKey(value) {
  const all = members(value, "a key");
  need(all.byteLength <= 16384, "the JWK is too large");
  need(!["d", "p", "q", "dp", "dq", "qi", "oth", "k", "priv"].some((name) => all.has(name)), "the JWK holds a private key");
  const given = jwkShape(all, "a key");
  const jwk = Object.fromEntries(Object.entries(given).filter(([, member]) => member !== ""));
  const form = `${given.kty} ${Object.keys(jwk).join()}`;
  const curve = curves.get(given.crv);
  /** @param {string} member */
  const decode = (member) => fromBase64URL(member, "a member of the JWK");

  if (form === "OKP crv,kty,x" && given.crv === "Ed25519") {
    checkEd25519(decode(given.x));
  } else if (form === "RSA e,kty,n") {
    checkRSA(decode(given.n), decode(given.e));
  } else {
    need(form === "EC crv,kty,x,y" && curve, "the JWK is not Ed25519, P-256, P-384, P-521 or RSA in standard form");
    need(decode(given.x).length === curve.size && decode(given.y).length === curve.size, "the JWK's coordinates have the wrong length");
    await crypto.subtle.importKey("jwk", jwk, { name: "ECDSA", namedCurve: given.crv }, false, ["verify"]).catch((error) => {
      throw error.name === "DataError" ? new Malformed("the ECDSA key is not a point on its curve") : error;
    });
  }
  return { id: toBase64URL(await sha256(utf8(JSON.stringify(jwk)))), kind: given.crv || "RSA", jwk };
}

/** @param {Bytes} modulus @param {Bytes} exponent */
function checkRSA(modulus, exponent) {
  const n = toBigInt(modulus);
  const e = toBigInt(exponent);
  need(modulus[0] && exponent[0], "the RSA key has leading zeros");
  need(n >> 2047n && !(n >> 8192n), "an RSA key has 2048 to 8192 bits");
  need(n & 1n && e & 1n && e >= 3n && e < 1n << 31n, "the RSA key's modulus and exponent must be odd, and the exponent between 3 and 2^31");
}

/** Refuses what is no point (RFC 8032, 5.1.3), and points of small order, for which anyone can sign. @param {Bytes} key */
export function checkEd25519(key) {
  const p = 2n ** 255n - 19n;
  const d = 37095705934669439343138083508754565189542113879843219016388785533085940283555n;
  const y = BigInt.asUintN(255, toBigInt(key.toReversed()));
  // The square of x is u / v. The order divides 8 if x, y or x² + y² is zero.
  const u = (y * y + p - 1n) % p;
  const v = (d * y * y + 1n) % p;
  const sound = key.length === 32 && y < p && power(u * v, (p - 1n) / 2n, p) === 1n && y !== 0n && (u + v * y * y) % p !== 0n;
  need(sound, "the Ed25519 key is not a point of large order in its standard encoding");
}

/** @param {bigint} base @param {bigint} exponent @param {bigint} modulus */
function power(base, exponent, modulus) {
  let result = 1n;
  for (; exponent; exponent >>= 1n, base = (base * base) % modulus) {
    if (exponent & 1n) result = (result * base) % modulus;
  }
  return result;
}

/** @param {Bytes} key @param {Bytes} input @param {Bytes} signature */
export async function verifyEd25519(key, input, signature) {
  return crypto.subtle.verify("Ed25519", await crypto.subtle.importKey("raw", key, "Ed25519", false, ["verify"]), signature, input);
}

/** @param {Algorithm} algorithm @param {Key} key @param {Bytes} input @param {Bytes} signature */
export async function verifySignature(algorithm, key, input, signature) {
  if (algorithm.kind !== key.kind) return false;
  const saltLength = algorithm.scheme === "RSA-PSS" ? await findSaltLength(algorithm, key, signature) : 0;
  const parameters = { name: algorithm.scheme, hash: algorithm.hash, namedCurve: key.kind, saltLength };
  const imported = await crypto.subtle.importKey("jwk", key.jwk, parameters, false, ["verify"]);
  return crypto.subtle.verify(parameters, imported, signature, input);
}

/**
 * The ledger takes a salt of any length, and WebCrypto must be told it. This
 * unmasks it as in RFC 8017, 9.1.2. A wrong answer can only make a signature fail.
 * @param {Algorithm} algorithm @param {Key} key @param {Bytes} signature
 */
async function findSaltLength(algorithm, { jwk }, signature) {
  const [n = 1n, e = 1n] = [jwk.n, jwk.e].map((member) => toBigInt(fromBase64URL(member ?? "", "the key")));
  const bits = n.toString(2).length - 1;
  const length = Math.ceil(bits / 8);
  const encoded = fromBigInt(BigInt.asUintN(bits, power(toBigInt(signature), e, n)), length);
  const masked = length - 1 - (await hash(algorithm.hash, new Uint8Array())).length;
  let mask = new Uint8Array();
  for (let counter = 0; mask.length < masked; counter++) {
    mask = concat(mask, await hash(algorithm.hash, concat(encoded.subarray(masked, -1), [0, 0, 0, counter])));
  }
  const block = BigInt.asUintN(bits - 8 * (length - masked), toBigInt(encoded.subarray(0, masked)) ^ toBigInt(mask.subarray(0, masked)));
  // The block is zeros, a one and the salt.
  return Math.floor((block.toString(2).length - 1) / 8);
}
