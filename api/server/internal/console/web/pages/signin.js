import { request } from "../api.js";
import { h, icon } from "../ui/dom.js";
import { href } from "../ui/links.js";
import { card, command, later, notice, remark } from "../ui/parts.js";

const destinationKey = "foil-destination";

/** What a sign-in at an OpenID provider can come back with. */
export const failures = {
  refused: "The sign-in was not completed. Try again; if it keeps failing, the node's log says why.",
  unavailable: "The identity provider cannot be reached. Try again later, or use a link.",
};

/** Returns the page that was wanted before the browser left to sign in. */
export function takeDestination() {
  const wanted = sessionStorage.getItem(destinationKey);
  sessionStorage.removeItem(destinationKey);
  return wanted?.startsWith("#/") ? wanted : href("overview");
}

/**
 * @param {string | undefined} reason Why the last attempt or session ended.
 * @param {false | (() => unknown)} resume Is given if the browser still has a session.
 */
export function signInPage(reason, resume) {
  sessionStorage.setItem(destinationKey, location.hash);
  const providers = later(async () => {
    /** @type {{member: string, url: string}[]} */
    const all = await (await request("providers")).json();
    return all.map(({ member, url }) => h("a", { class: "button primary", href: url }, `Sign in with your ${member} account`));
  });
  return h("main", { class: "entrance stack" },
    h("div", { class: "brand" }, icon("ticket"), "Counterfoil"),
    card("",
      h("h1", {}, "Sign in"),
      reason && notice("bad", reason),
      resume && h("button", { type: "button", class: "primary", onclick: resume }, "Go on with this browser's session"),
      providers,
      command("With a registered key, run this and open the link that it prints:", "foil console"),
      remark("A link works once, within ten minutes. The console only reads, and never holds your key.")),
    remark("Only checking a message and its receipt? ", h("a", { href: "verify.html" }, "Open the verifier"), ", which needs no sign-in."));
}
