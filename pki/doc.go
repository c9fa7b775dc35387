// Package pki holds Counterfoil's keys and everything that they sign: tokens,
// such as statements, and messages. Both are compact JWS (RFC 7515), so any
// JOSE library can write and check them.
//
// # Keys
//
// A key is Ed25519, ECDSA on P-256, P-384 or P-521, or RSA of 2048 to 8192
// bits. Its id is its RFC 7638 thumbprint. The algorithms are EdDSA (also under
// its newer name, Ed25519), ES256, ES384, ES512, RS256, PS256, PS384 and PS512.
// A private key is any [crypto.Signer], so it may stay in an HSM.
//
// # Tokens
//
// [ParseToken] accepts a JWS only if
//
//  1. it is three parts of base64url, with no padding, spaces or stray bits;
//  2. its header is a JSON object of at most [MaxHeader] bytes, in valid UTF-8
//     and without duplicate names;
//  3. typ is exactly the expected type, so that nothing signed for one purpose
//     serves another;
//  4. alg is one of the above, and the signature has a length that alg allows;
//  5. kid is a key id; and
//  6. there is no crit or b64 member.
//
// Other members are ignored. In particular a key is never taken from the header.
//
// # Messages
//
// A signed message obeys the same rules, and has a header like this:
//
//	{"alg":"EdDSA","kid":"kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k",
//	 "typ":"foil-message+jws","topic":"factory/press-7/temperature",
//	 "time":"2027-03-31T14:30:00.000Z","run":"AAECAwQFBgcICQoLDA0ODw","seq":1}
//
// It travels as the body, or detached (RFC 7515, appendix F) beside a body that
// is the bare payload. See [MessageHeader] for the members.
//
// Parsing and verifying read no clock and do no I/O: validators run them and
// must agree.
package pki
