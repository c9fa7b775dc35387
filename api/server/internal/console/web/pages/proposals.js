import { get } from "../api.js";
import { h } from "../ui/dom.js";
import { counted, sentence, time } from "../ui/format.js";
import { entryLink, href, link, linkButton, stateBadge, who } from "../ui/links.js";
import { badge, card, columns, command, empty, facts, heading, meter, remark, source, table } from "../ui/parts.js";
import { foil } from "../ui/shell.js";
/** @import { Proposal, Visit } from "../model.js" */

/** A change has one member, whose name is its kind. @param {Proposal["change"]} change */
export function describeChange(change) {
  const [kind = "", what] = Object.entries(change)[0] ?? [];
  if (kind === "issue") return `Issue ${counted(what.credits, "credit")} to ${what.member}`;
  if (kind === "rules") return `Move to version ${what} of the rules`;
  if (kind === "set_policy") return `${what.source ? "Publish" : "Withdraw"} policy ${what.name}`;
  return `${sentence(kind)} ${typeof what === "string" ? what : (what?.name ?? what?.member ?? "")}`;
}

/** @param {Proposal} p */
function progress({ tally: { yes = [], needed }, state }) {
  const text = `${yes.length} of the ${needed} needed`;
  return [text, meter(yes.length, needed, text, state === "passed" ? "good" : state === "open" ? "info" : "plain")];
}

/** @param {Proposal} p @param {string} member */
const wantsVote = (p, member) => p.state === "open" && p.tally.waiting?.includes(member);

/** @param {Visit} visit */
export async function proposalsPage({ viewer }) {
  const { items } = await get("proposals");
  items.sort((a, b) => Number(b.state === "open") - Number(a.state === "open") || b.id - a.id);
  const none = empty("Nothing has been proposed", "Members, nodes, credits and the consortium's policies change only by vote. To see what can be proposed:", command("", "foil help propose"));
  return [
    heading("Proposals", "A change passes when more than two thirds of the voters approve."),
    card("", items.length === 0 ? none : table([
      ["Id", (p) => p.id, "tight"],
      ["Change", (p) => [link(href("proposals", p.id), describeChange(p.change)), p.note && h("small", {}, p.note)]],
      ["Proposer", (p) => who(p.proposer)],
      ["State", (p) => [stateBadge(p.state), wantsVote(p, viewer.member) && h("small", {}, "Your vote")]],
      ["Approvals", progress, "tight"],
      ["Opened, UTC", (p) => time(p.opened, ""), "tight"],
    ], items)),
  ];
}

/** @param {Visit} visit */
export async function proposalPage({ name, viewer }) {
  const p = await get("proposals/{id}", { id: name });
  const { yes = [], no = [], waiting = [] } = p.tally;
  const voters = [...yes, ...no, ...waiting];
  const { source: text, ...rest } = Object.values(p.change).find((what) => what?.source) ?? {};
  return [
    heading(describeChange(p.change), [stateBadge(p.state), ` Proposal ${p.id}, by `, who(p.proposer)], linkButton(href("entries", p.id), "Proof")),
    columns([card("What is proposed", facts([
      ["Note", p.note],
      ["Opened", time(p.opened)],
      ["Expires", !p.decided && time(p.expires)],
      ["Decided by", p.decided && entryLink(p.decided)],
      ["Change", source(text ? rest : p.change)],
      ["Source", text && source(text)],
    ]))], [
      p.state === "open" && voters.includes(viewer.member) && card("What you can do",
        !yes.includes(viewer.member) && command("Approve it", foil("vote", [p.id, "yes"])),
        !no.includes(viewer.member) && command("Vote against it", foil("vote", [p.id, "no"])),
        remark(`Run these with an admin key of ${viewer.member}.`)),
      card("Votes", h("div", {}, progress(p)), h("ul", { class: "rows" }, voters.map((member) => {
        const ballot = !waiting.includes(member) && p.ballots.find((b) => b.member === member);
        const vote = yes.includes(member) ? badge("Yes", "good") : no.includes(member) ? badge("No", "bad") : badge("Not voted");
        return h("li", {}, h("div", {}, who(member), ballot && h("small", {}, entryLink(ballot.index))), vote);
      }))),
    ]),
  ];
}
