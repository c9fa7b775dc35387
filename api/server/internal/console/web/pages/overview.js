import { get, now } from "../api.js";
import { awaits } from "../model.js";
import { byStanding, chart } from "../ui/chart.js";
import { fill, h } from "../ui/dom.js";
import { ago, counted, number } from "../ui/format.js";
import { href, link, searchFor, who } from "../ui/links.js";
import { entryLayout, newest, usualKinds } from "../ui/lists.js";
import { badge, card, columns, command, empty, figures, heading, later, messageOf, notice, table } from "../ui/parts.js";
import { describeChange } from "./proposals.js";
/** @import { NodeStatus, Status, Visit } from "../model.js" */
/** @import { Child } from "../ui/dom.js" */

const refreshEvery = 5000;
/** Validators sign anew even when nothing is logged, so a longer silence is a fault. */
const maxSilence = 30000;

/** @type {[name: string, seconds: number][]} */
const periods = [["Hour", 3600], ["Day", 86400], ["Week", 7 * 86400], ["Month", 30 * 86400], ["All", 0]];

/** @param {Visit} visit */
export async function overviewPage({ viewer, query }) {
  const [period, seconds] = periods.find(([name]) => name === query.period) ?? ["Day", 86400];
  const [first, genesis] = await Promise.all([get("status"), get("entries", { to: 1 }).catch(() => undefined)]);
  // A young ledger would be one bar at the edge of an empty chart.
  const since = seconds && now() - seconds * 1000 > Date.parse(genesis?.items[0]?.logged ?? "") ? new Date(now() - seconds * 1000).toJSON() : undefined;

  const [summary, validators, latest] = [h("div", { class: "stack" }), h("div"), h("div")];
  /** @param {Status} status */
  function drawStatus(status) {
    redraw(summary, health(status));
    redraw(validators, nodeList(status));
  }
  async function drawLatest() {
    const { items } = await newest({ kind: usualKinds }, 8);
    return redraw(latest, table(entryLayout, items));
  }
  async function refresh() {
    if (!summary.isConnected) return;
    try {
      if (!document.hidden) await get("status").then(drawStatus).then(drawLatest);
    } catch (error) {
      fill(summary, notice("bad", `${messageOf(error)} What follows is out of date.`));
    }
    setTimeout(refresh, refreshEvery);
  }
  drawStatus(first);
  setTimeout(refresh, refreshEvery);

  const tabs = h("div", { class: "tabs" }, periods.map(([name]) => h("a", { "href": href("overview", "", { period: name }), "aria-current": name === period && "true" }, name)));
  return [
    heading("Overview", viewer.auditor ? `The whole ledger, as node ${first.node} has it.` : `What ${viewer.member} is party to, as node ${first.node} has it.`),
    later(() => waiting(viewer.member)),
    summary,
    columns([card(["Messages", tabs], later(() => traffic(since)))], [card("Nodes", validators)]),
    card(["Latest entries", link(searchFor({}), "Search all")], later(drawLatest)),
  ];
}

/** Leaves a part alone while the keyboard is in it. @param {HTMLElement} part @param {Child} content */
const redraw = (part, content) => (part.contains(document.activeElement) ? part : fill(part, content));

/** @param {NodeStatus} node */
const signing = (node) => node.connected && now() - Date.parse(node.signed ?? "") < maxSilence;

/** @param {Status} status */
function health(status) {
  const validators = status.nodes.filter((node) => node.validator);
  const up = validators.filter(signing).length;
  const quorum = Math.floor((2 * validators.length) / 3) + 1;
  const age = now() - Date.parse(status.checkpoint.time);
  return figures([
    ["Ledger", status.ready ? "Healthy" : status.catching_up ? "Catching up" : "No quorum", status.ready ? "Taking writes" : "Writes here must wait", status.ready ? "good" : "bad"],
    ["Validators signing", `${up} of ${validators.length}`, `A quorum is ${quorum}`, up < quorum ? "bad" : up < validators.length ? "warn" : undefined],
    ["Entries", number(status.size), `${number(status.checkpoint.size)} under a checkpoint`],
    ["Last checkpoint", status.checkpoint.size ? ago(age).replace(/^j/, "J") : "None", "Signed by a quorum", age > maxSilence ? "bad" : undefined],
  ]);
}

/** @param {Status} status */
const nodeList = (status) => h("ul", { class: "rows" }, status.nodes.map((node) => {
  const state = !node.connected ? badge("Unreachable", "bad") : !node.validator ? badge("Following") : signing(node) ? badge("Signing", "good") : badge("Silent", "warn");
  const detail = [node.name === status.node && "this node", node.connected && counted(node.size, "entry", "entries"), !signing(node) && node.signed && `signed ${ago(now() - Date.parse(node.signed))}`];
  return h("li", {}, h("div", {}, node.name === node.member ? who(node.member) : [node.name, " of ", who(node.member)], h("small", {}, detail.filter(Boolean).join(" · "))), state);
}));

/** @param {string | undefined} since */
async function traffic(since) {
  const counts = await get("counts", { kind: "message", by: "outcome", since });
  if (counts.count > 0) return chart(counts, byStanding, { kind: "message" });
  return empty("No messages in this period", "A tap logs a broker's traffic. To log a file by hand:", command("", "foil log FILE"));
}

/** @param {string} member */
async function waiting(member) {
  const [agreements, proposals] = await Promise.all([get("agreements", { party: member }), get("proposals")]);
  const all = [
    ...agreements.items.filter((a) => awaits(a, member, now()))
      .map((a) => link(href("agreements", a.id), `Terms from ${a.provider === member ? a.consumer : a.provider}: ${a.terms.purpose}`)),
    ...proposals.items.filter((p) => p.state === "open" && p.tally.waiting?.includes(member))
      .map((p) => link(href("proposals", p.id), `Vote: ${describeChange(p.change)}`)),
  ];
  const shown = all.slice(0, 5).map((item) => h("li", {}, item));
  return all.length > 0 && notice("info", h("strong", {}, `Waiting for ${member}`), h("ul", {}, shown, all.length > 5 && h("li", {}, `and ${all.length - 5} more`)));
}
