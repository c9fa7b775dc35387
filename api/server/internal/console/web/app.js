// Signs in, and draws the page that the address names: #/PAGE/NAME?QUERY.

import { getViewer, hasSession, Problem, session, signIn, signOut } from "./api.js";
import { agreementPage } from "./pages/agreement.js";
import { agreementsPage } from "./pages/agreements.js";
import { cataloguePage, listingPage, marketPage, marketsPage, suppliersPage } from "./pages/catalogue.js";
import { entryPage } from "./pages/entry.js";
import { gapsPage } from "./pages/gaps.js";
import { keyPage, memberPage, membersPage, subjectPage } from "./pages/members.js";
import { overviewPage } from "./pages/overview.js";
import { decisionsPage, policiesPage, policyPage } from "./pages/policies.js";
import { proposalPage, proposalsPage } from "./pages/proposals.js";
import { ratingsPage, reputationPage } from "./pages/reputation.js";
import { quickSearch, searchPage } from "./pages/search.js";
import { failures, signInPage, takeDestination } from "./pages/signin.js";
import { verifyPage } from "./pages/verify.js";
import { fill, h, icon } from "./ui/dom.js";
import { sentence, utc } from "./ui/format.js";
import { href, link, linkButton } from "./ui/links.js";
import { badge, card, empty, heading, messageOf } from "./ui/parts.js";
/** @import { Viewer, Visit } from "./model.js" */
/** @import { Child, Icon } from "./ui/dom.js" */

/** @typedef {(visit: Visit) => Child[] | Promise<Child[]>} Page */

/** Each has its place in the menu, a page without a name and one with. @type {Map<string, {section: Icon, all?: Page, one?: Page}>} */
const routes = new Map([
  ["overview", { section: "overview", all: overviewPage }],
  ["search", { section: "search", all: searchPage }],
  ["entries", { section: "search", one: entryPage }],
  ["verify", { section: "verify", all: verifyPage }],
  ["gaps", { section: "gaps", all: gapsPage }],
  ["members", { section: "members", all: membersPage, one: memberPage }],
  ["subjects", { section: "members", one: subjectPage }],
  ["keys", { section: "members", one: keyPage }],
  ["agreements", { section: "agreements", all: agreementsPage, one: agreementPage }],
  ["reputation", { section: "reputation", all: reputationPage, one: ratingsPage }],
  ["proposals", { section: "proposals", all: proposalsPage, one: proposalPage }],
  ["catalogue", { section: "catalogue", all: cataloguePage, one: listingPage }],
  ["suppliers", { section: "catalogue", all: suppliersPage }],
  ["markets", { section: "markets", all: marketsPage, one: marketPage }],
  ["policies", { section: "policies", all: policiesPage, one: policyPage }],
  ["decisions", { section: "decisions", all: decisionsPage }],
]);

/** @type {[string, Icon[]][]} */
const menu = [
  ["Ledger", ["overview", "search", "verify", "gaps"]],
  ["Consortium", ["members", "agreements", "reputation", "proposals"]],
  ["Partners", ["catalogue", "markets"]],
  ["Access", ["policies", "decisions"]],
];

/** @type {Viewer | undefined} */
let viewer;
/** Counts the visits begun, so that a slow one cannot draw over a later one. */
let turn = 0;
const main = h("main", { class: "stack" });

/** @param {Viewer} as */
function drawFrame(as) {
  const toggle = h("button", { "type": "button", "class": "toggle", "aria-expanded": "false" }, icon("menu"), "Menu");
  toggle.addEventListener("click", () => (toggle.ariaExpanded = String(toggle.ariaExpanded !== "true")));
  const leave = () => signOut().then(() => showSignIn(), (error) => showSignIn(`This browser is signed out, but the node was not told. ${messageOf(error)}`));
  const [name, fingerprint = ""] = as.ledger.split("/");
  fill(document.body, h("div", { class: "frame" },
    h("button", { type: "button", class: "skip", onclick: focusTitle }, "Skip to the page"),
    h("aside", {},
      h("a", { class: "brand", href: href("overview") }, icon("ticket"), "Counterfoil"),
      toggle,
      h("nav", { "aria-label": "Pages" }, menu.map(([group, sections]) => [
        h("p", {}, group),
        sections.map((section) => h("a", { "href": href(section), "data-section": section }, icon(section), sentence(section))),
      ])),
      h("footer", {},
        h("strong", {}, as.subject),
        h("p", { title: `Read-only, until ${utc(as.expires)} UTC` }, as.auditor ? "Auditor: sees everything" : `Sees what ${as.member} is party to`),
        h("button", { type: "button", onclick: leave }, "Sign out"))),
    h("div", { class: "content" },
      h("header", { class: "bar" }, quickSearch(), link(href("verify"), badge([`${name} `, h("code", {}, fingerprint.slice(0, 8))]))),
      main)));
}

function focusTitle() {
  document.querySelector("h1")?.focus({ preventScroll: true });
}

/** @param {string} [reason] */
function showSignIn(reason) {
  turn++;
  viewer = undefined;
  fill(main);
  fill(document.body, signInPage(reason, hasSession() && visit));
  document.title = "Sign in · Counterfoil";
}

/** @param {unknown} error */
function errorPage(error) {
  const code = error instanceof Problem ? error.code : "";
  const lasting = { "not-found": "Not found", "bad-request": "Not found", "forbidden": "Not yours to see" }[code];
  const way = lasting ? linkButton(href("search"), "Search the ledger") : h("button", { type: "button", onclick: visit }, "Try again");
  return [heading(lasting ?? "This page could not be loaded"), card("", empty(messageOf(error), way))];
}

/** @param {Viewer} as */
async function showPage(as) {
  const own = ++turn;
  const [, page = "overview", name = "", query = ""] = /^#\/([^/?]+)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const route = routes.get(page);
  for (const item of document.querySelectorAll("nav a")) item.ariaCurrent = item.getAttribute("data-section") === route?.section ? "page" : null;
  document.querySelector(".toggle")?.setAttribute("aria-expanded", "false");
  main.ariaBusy = "true";
  let content;
  try {
    const draw = name ? route?.one : route?.all;
    if (!draw) throw new Problem("not-found", "the console has no such page");
    content = await draw({ viewer: as, name: decodeURIComponent(name), query: Object.fromEntries(new URLSearchParams(query)) });
  } catch (error) {
    content = errorPage(error);
  }
  if (own !== turn) return;
  fill(main, ...content).ariaBusy = null;
  document.title = `${main.querySelector("h1")?.textContent} · Counterfoil`;
  scrollTo(0, 0);
  focusTitle();
}

async function visit() {
  const arrival = new URLSearchParams(location.hash.startsWith("#/") ? "" : location.hash.slice(1));
  const [secret, failed] = [arrival.get("sign-in"), arrival.get("failed")];
  try {
    // The secret leaves the address, and so the history, before anything else happens.
    if (secret || failed) history.replaceState(null, "", takeDestination());
    if (failed) return showSignIn(failed === "unavailable" ? failures.unavailable : failures.refused);
    if (secret) {
      viewer = undefined;
      await signIn(secret);
    }
    if (!hasSession()) return showSignIn();
    if (!viewer) drawFrame((viewer = await getViewer()));
  } catch (error) {
    return showSignIn(messageOf(error));
  }
  return showPage(viewer);
}

session.addEventListener("signed-out", (event) => showSignIn(/** @type {CustomEvent<string>} */ (event).detail));
addEventListener("hashchange", visit);
visit();
