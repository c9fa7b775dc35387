import { get } from "../api.js";
import { h } from "../ui/dom.js";
import { counted, number, time } from "../ui/format.js";
import { entryLink, href, link, linkButton, who } from "../ui/links.js";
import { card, empty, figures, heading, meter, remark, table } from "../ui/parts.js";
/** @import { Reputation, Visit } from "../model.js" */

/** @param {Reputation} r */
const scoreMeter = (r) => meter(r.score, 1000, `${r.score} of 1000`, r.count ? "info" : "plain");

/** @param {number} n */
const stars = (n) => h("span", { "class": "stars", "role": "img", "aria-label": `${n} of 5 stars` }, "★".repeat(n) + "☆".repeat(5 - n));

export async function reputationPage() {
  const { items } = await get("reputations");
  return [
    heading("Reputation", "What members' counterparties said of them once their deals had ended."),
    card("", table([
      ["Member", (r) => link(href("reputation", r.member), r.member)],
      ["Score", (r) => [number(r.score), scoreMeter(r)]],
      ["Confidence", (r) => `${r.confidence}%`, "numeric"],
      ["Ratings", (r) => number(r.count), "numeric"],
      ["Raters", (r) => number(r.raters), "numeric"],
    ], items.toSorted((a, b) => b.score - a.score)),
    remark("A score runs from 0 to 1,000 and starts at 500. Confidence is the share of it that rests on ratings.")),
  ];
}

/** @param {Visit} visit */
export async function ratingsPage({ name }) {
  const r = await get("reputations/{member}", { member: name });
  const ratings = (r.ratings ?? []).toSorted((a, b) => b.index - a.index);
  return [
    heading(`Reputation of ${r.member}`, "Anyone can work the score out again from the ratings below.", linkButton(href("members", r.member), "Member")),
    figures([
      ["Score", number(r.score), [scoreMeter(r), "of 1,000"]],
      ["Confidence", `${r.confidence}%`, "The share that rests on ratings"],
      ["Ratings", number(r.count), `From ${counted(r.raters, "member")}`],
    ]),
    card("Ratings", ratings.length === 0 ? empty("Nobody has rated it yet", "Each party may rate the other once an agreement or a contract has ended.") : table([
      ["Stars", (rating) => stars(rating.stars), "tight"],
      ["By", (rating) => who(rating.by)],
      ["Note", (rating) => rating.note],
      ["Deal", (rating) => rating.deal, "tight"],
      ["Given, UTC", (rating) => time(rating.time, ""), "tight"],
      ["Proof", (rating) => entryLink(rating.index), "tight"],
    ], ratings)),
  ];
}
