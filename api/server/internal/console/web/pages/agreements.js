import { get, now } from "../api.js";
import { agreementEnd, agreementState, awaits, quotaOf } from "../model.js";
import { h } from "../ui/dom.js";
import { number, utc } from "../ui/format.js";
import { href, link, stateBadge, who } from "../ui/links.js";
import { pagedTable } from "../ui/lists.js";
import { badge, card, command, empty, heading, later, meter, table } from "../ui/parts.js";
/** @import { Agreement, Visit } from "../model.js" */
/** @import { Column } from "../ui/parts.js" */

/** @param {Agreement} a */
function usage(a) {
  const [billed, quota] = [a.meter?.billed ?? 0, quotaOf(a)];
  if (!a.version) return undefined;
  return quota ? [`${number(billed)} of ${number(quota)}`, meter(billed, quota, "Quota used")] : number(billed);
}

/** @param {Visit} visit */
export function agreementsPage({ viewer, query: { party } }) {
  /** @type {Column<Agreement>[]} */
  const layout = [
    ["Id", (a) => a.id, "tight"],
    ["Purpose", (a) => link(href("agreements", a.id), a.terms.purpose)],
    ["Provider", (a) => who(a.provider)],
    ["Consumer", (a) => who(a.consumer) ?? "Open offer"],
    ["State", (a) => [stateBadge(agreementState(a, now())), " ", a.barred && badge("Barred", "bad"), awaits(a, viewer.member, now()) && h("small", {}, "Your move")]],
    ["Deliveries", usage, "tight"],
    ["Ends, UTC", (a) => [agreementEnd(a) ?? a.terms.until].map((end) => end && utc(end).slice(0, 10)), "tight"],
  ];
  const none = empty("No offers or agreements to show", "A provider writes terms in a file, and offers them:", command("", "foil agreement offer terms.yaml"));
  return [
    heading("Agreements", party ? ["Those that concern ", who(party), ". ", link(href("agreements"), "Show all")] : "Who may read or publish what, and on which terms."),
    card("", pagedTable(layout, (from) => get("agreements", { party, from, limit: 100 }), none)),
    card(["Credits", "Units of account, not money"], later(async () => table([
      ["Member", (account) => who(account.member)],
      ["Free to spend", (account) => number(account.balance), "numeric"],
      ["In escrow", (account) => number(account.escrow), "numeric"],
      ["Issued by vote", (account) => number(account.issued), "numeric"],
    ], (await get("accounts")).items))),
  ];
}
