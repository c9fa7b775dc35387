// The verifier as a page of its own. The node sets this, with all that it imports, into verify.html.

import { h, icon } from "./ui/dom.js";
import { heading, remark } from "./ui/parts.js";
import { verifier } from "./ui/verifier.js";
import { fromBase64 } from "./verify/bytes.js";

const saved = document.querySelector("meta[name=foil-trust]")?.getAttribute("content");

// A page that was saved from the browser holds what was drawn then.
document.querySelector("main")?.remove();
document.body.append(h("main", { class: "alone stack" },
  h("div", { class: "brand" }, icon("ticket"), "Counterfoil"),
  heading("Verify a message", "This page is one file. It needs no network, and its policy forbids it to use one."),
  verifier({ trust: saved ? { name: "Saved with this page", bytes: fromBase64(saved) } : undefined }),
  remark("A receipt speaks of the key when the message was logged. Only the ledger can tell whether it has been reported compromised since.")));
