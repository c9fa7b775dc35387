// What the API returns, as far as the pages read it, and what follows from it and
// the time. /v1/openapi.json has the whole schema. Times are in RFC 3339.

/** @template T @typedef {{items: T[], next?: number}} Page */

/**
 * @typedef {{
 *   "status": Status, "counts": Counts, "entries": Page<Entry>, "gaps": Page<Stream>,
 *   "members": Page<Member>, "subjects": Page<Subject>, "keys": Page<Key>, "keys/{id}": {key: Key},
 *   "agreements": Page<Agreement>, "agreements/{id}/books": Books, "accounts": Page<Account>,
 *   "policies": Page<Policy>, "policies/{name}": Page<Policy>,
 *   "reputations": Page<Reputation>, "reputations/{member}": Reputation,
 *   "proposals": Page<Proposal>, "proposals/{id}": Proposal,
 *   "listings": Page<Listing>, "suppliers": Page<Supplier>, "markets": Page<Market>, "vocabularies/{member}": Vocabulary,
 * }} Routes
 */

/** @typedef {{ledger: string, subject: string, member: string, auditor: boolean, expires: string}} Viewer */

/** What a page is drawn from. @typedef {{viewer: Viewer, name: string, query: Record<string, string>}} Visit */

/** @typedef {{name: string, member: string, validator: boolean, connected: boolean, size: number, signed?: string}} NodeStatus */
/** @typedef {{node: string, ready: boolean, catching_up: boolean, size: number, checkpoint: {size: number, time: string}, nodes: NodeStatus[]}} Status */

/** @typedef {{count: number, by?: Record<string, number>}} Tally */
/** @typedef {Tally & {step: string, buckets: (Tally & {start: string, end: string})[]}} Counts */

/**
 * @typedef {{
 *   index: number, kind: string, logged: string, summary: string, outcome?: string, observer?: string, signer?: string,
 *   subject?: string, agreement?: number, topic?: string, digest?: string, derived_from?: string, event?: string, detail?: string,
 *   decision?: {count: number, action: string, kind: string, resource: string, permit: boolean, code?: string, reason?: string},
 * }} Entry
 */

/** @typedef {{first: number, last: number}} Range */
/**
 * @typedef {{
 *   observer: string, subject: string, key: string, topic: string, first: number, last: number, seen: number,
 *   missing: number, repeats: number, unchecked: number, gaps?: Range[], repeated?: Range[],
 * }} Stream
 */

/** @typedef {{name: string, status: string, since: number, roles?: string[], attributes?: Record<string, string>}} Member */
/** @typedef {{name: string, roles?: string[], scope?: string[]}} Subject */
/** @typedef {{event: string, index: number, time: string, by?: string, reason?: string}} Happening */
/**
 * @typedef {{
 *   id: string, subject: string, member: string, member_status: string, index: number, purposes: string[], history: Happening[],
 *   public: {kty: string, crv?: string}, not_before?: string, not_after?: string, replaces?: string, replaced_by?: string,
 *   revoked?: {time: string, reason?: string, compromised_since?: string},
 * }} Key
 */

/**
 * @typedef {{
 *   purpose: string, topics?: string[], exchanges?: string[], queues?: string[], publish?: boolean, to?: string[],
 *   attributes?: Record<string, string>, from?: string, until?: string, duration_seconds?: number, once?: boolean, quota?: number,
 *   price?: number, prices?: Record<string, number>, budget?: number, annex?: string, rules?: unknown, encryption?: string,
 *   unsigned?: boolean, approval?: boolean, observer?: string, arbiter?: string, notice_seconds?: number,
 * }} Terms
 */
/**
 * @typedef {{
 *   sent?: number, billed?: number, unbilled?: Record<string, number>, repeats?: number,
 *   available?: number, held?: number, paid?: number, returned?: number, exhausted?: string,
 * }} Meter
 */
/**
 * @typedef {{
 *   id: number, offer?: number, provider: string, consumer?: string, terms: Terms, hash: string, dropped?: string, version?: number,
 *   pending?: {by: string, index: number, amendment?: Terms, requested?: number}, entry?: number, starts?: string, expires?: string,
 *   terminates?: string, suspended_by?: string[], extra_quota?: number, closed?: string, since: string, meter?: Meter, barred?: string,
 * }} Agreement
 */
/** @typedef {{id: number, deadline: string, reason: string, held: number, claimed: number, decided?: number, decided_by?: string, refund?: number}} Dispute */
/** @typedef {{agreement: Agreement, history?: Happening[], disputes?: Dispute[], received?: Range[], next?: number}} Books */
/** @typedef {{member: string, balance: number, escrow: number, issued: number}} Account */

/** @typedef {{owner?: string, name: string, version: number, source?: string, hash?: string, index: number, time: string}} Policy */

/** @typedef {{index: number, time: string, deal: number, by: string, stars: number, note?: string}} Rating */
/** @typedef {{member: string, score: number, confidence: number, count: number, raters: number, ratings?: Rating[]}} Reputation */

/**
 * @typedef {{
 *   id: number, proposer: string, change: Record<string, any>, note?: string, opened: string, expires: string, state: string, decided?: number,
 *   ballots: {member: string, approve: boolean, index: number}[], tally: {yes?: string[], no?: string[], waiting?: string[], needed: number},
 * }} Proposal
 */

/** @typedef {{wanted: string, offered: string, is: string, via?: string[]}} Match */
/**
 * @typedef {{
 *   id: string, kind: string, market?: string, subject?: string, sides?: string[], description?: string, terms?: string[],
 *   area?: {point_e6?: number[], polygons_e6?: number[][][][]}, entity_types?: string[], attributes?: string[], asset?: string,
 *   origin?: string, endpoint?: string, topics?: string[], offers?: number[], price?: number, unit?: string, delivery_seconds?: number,
 *   expires?: string, index: number, time: string, by: string, matches?: Match[], metres?: number,
 * }} Listing
 */
/** @typedef {{offer: Listing, score: number, reasons: {criterion: string, points: number, of: number, text: string}[]}} Supplier */
/** @typedef {{id: string, kind: string, description?: string, broker?: string, expires?: string, participants?: Record<string, string>}} Market */
/** @typedef {{member: string, relations?: {term: string, is: string, to: string}[], uses?: string[]}} Vocabulary */

/** @param {number} now @param {string | undefined} time */
const reached = (now, time) => time !== undefined && now >= Date.parse(time);

/** @param {Key} key @param {number} now */
export function keyState(key, now) {
  if (key.revoked) return key.revoked.compromised_since ? "compromised" : "revoked";
  if (reached(now, key.not_after)) return key.replaced_by ? "replaced" : "expired";
  if (key.not_before && !reached(now, key.not_before)) return "not-yet-valid";
  return key.member_status === "active" ? "good" : key.member_status;
}

/** Returns when time alone will end an agreement. @param {Agreement} a */
export const agreementEnd = (a) => (!a.expires || reached(Date.parse(a.expires), a.terminates) ? a.terminates : a.expires);

/** The ledger stores no state, since time changes it. This is contracts.Agreement.StateAt. @param {Agreement} a @param {number} now */
export function agreementState(a, now) {
  if (!a.version) {
    if (!a.pending) return a.dropped ?? "withdrawn";
    if (reached(now, a.terms.until)) return "expired";
    if (a.pending.requested) return "requested";
    return a.pending.by === a.provider ? "offered" : "countered";
  }
  const end = agreementEnd(a);
  if (a.closed && !reached(Date.parse(a.closed), end)) return "exhausted";
  if (reached(now, end)) return end === a.terminates ? "terminated" : "expired";
  if (a.meter?.exhausted) return "exhausted";
  if (a.suspended_by?.length) return "suspended";
  return a.starts && !reached(now, a.starts) ? "scheduled" : "active";
}

/** @param {Agreement} a @param {number} now */
export const isOver = (a, now) => a.closed !== undefined || ["rejected", "withdrawn", "expired", "terminated"].includes(agreementState(a, now));

/** Reports whether terms on the table wait for this member's answer. @param {Agreement} a @param {string} member @param {number} now */
export function awaits(a, member, now) {
  if (!a.pending || isOver(a, now)) return false;
  if (a.pending.by !== a.provider || a.pending.requested) return member === a.provider;
  return a.consumer ? member === a.consumer : member !== a.provider && (a.terms.to?.includes(member) ?? true);
}

/** Returns the most deliveries, or zero for no limit. @param {Agreement} a */
export function quotaOf({ terms, extra_quota: extra = 0 }) {
  const quota = terms.once ? 1 : (terms.quota ?? 0);
  return quota && quota + extra;
}

/** Reports whether deliveries must be counted. @param {Terms} t */
export const isMetered = (t) => Boolean(t.price || t.prices || t.quota || t.once || t.annex);

/** @param {Range[] | undefined} ranges */
export const rangeSize = (ranges = []) => ranges.reduce((sum, { first, last }) => sum + last - first + 1, 0);
