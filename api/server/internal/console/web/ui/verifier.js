// The form that checks a message. It is the same in the console and in the offline file.

import { fromHex } from "../verify/bytes.js";
import { guessPart, readReceipt, readSecret, readSignature, readTrust } from "../verify/files.js";
import { verify } from "../verify/judge.js";
import { checkTopic } from "../verify/names.js";
import { diverge } from "../verify/trust.js";
import { attempt, Malformed, need, words } from "../verify/verdict.js";
import { fill, h, icon } from "./dom.js";
import { code, counted, sentence, time } from "./format.js";
import { banner, card, columns, empty, facts, folded, messageOf, notice, remark } from "./parts.js";
/** @import { Bytes } from "../verify/bytes.js" */
/** @import { Message } from "../verify/judge.js" */
/** @import { Trust } from "../verify/trust.js" */
/** @import { Verdict } from "../verify/verdict.js" */
/** @import { Child } from "./dom.js" */

const maxMessage = 64 << 20;
const titles = { message: "Message", receipt: "Receipt", trust: "Trust file", signature: "Detached signature", secret: "Privacy secret" };

/** @typedef {keyof typeof titles} Part */
/** @typedef {{name: string, bytes: Bytes}} Input */

/**
 * @typedef {object} Surroundings
 * @property {Input} [trust] What to believe until the user gives a trust file. Its name says where it is from.
 * @property {(message: Message) => Promise<Bytes>} [findReceipt]
 * @property {(verdict: Verdict) => Promise<[Verdict, Child]>} [review] Adds what only the ledger knows, with a remark on it.
 */

/** Says why this browser cannot check anything here, if it cannot. */
export async function unfitBrowser() {
  if (!crypto.subtle) return "Browsers check signatures only on pages served over HTTPS or from this machine. Use HTTPS, or open the offline verifier as a file.";
  const key = fromHex("58" + "66".repeat(31));
  return crypto.subtle.importKey("raw", key, "Ed25519", false, ["verify"]).then(() => "", () => "This browser cannot check Ed25519 signatures. Use a newer one, or foil-verify.");
}

/** @param {Trust} trust */
export const fingerprint = (trust) => h("code", { class: "fingerprint" }, (trust.fingerprint.match(/.{8}/g) ?? []).map((group) => h("span", {}, group)));

class Form {
  /** @type {Partial<Record<Part, Input>>} */
  inputs = {};
  /** @type {Partial<Record<Part, HTMLElement>>} */
  slots = {};
  /** Checks run one after another, so that the files cannot change under one. */
  queue = Promise.resolve();
  waiting = 0;
  result = h("div", { "class": "stack", "aria-live": "polite" });
  believed = h("div", { class: "stack" });
  topic = h("input", { name: "topic", placeholder: "factory/press-7/temperature", spellcheck: "false", oninput: () => this.check() });
  digest = h("input", { name: "digest", placeholder: "sha256:…", spellcheck: "false", oninput: () => this.check() });

  /** @param {Surroundings} around */
  constructor(around) {
    this.around = around;
  }

  render() {
    const zone = h("label", { class: "dropzone" }, icon("upload"), h("strong", {}, "Drop a message and its receipt"),
      h("span", {}, "or choose the files. They stay in this browser."), this.chooser("files"));
    const page = columns([this.result, card("", zone, this.slot("message"), this.slot("receipt"), this.slot("trust"),
      folded("Signature, secret, topic or digest", this.slot("signature"), this.slot("secret"), h("div", { class: "fields" },
        h("label", {}, "Topic that it arrived on", this.topic), h("label", {}, "Digest, if you lack the message", this.digest))))],
    [card("What you are trusting", this.believed)]);
    page.addEventListener("dragover", (event) => {
      event.preventDefault();
      zone.classList.add("over");
    });
    page.addEventListener("dragleave", () => zone.classList.remove("over"));
    page.addEventListener("drop", (event) => {
      event.preventDefault();
      zone.classList.remove("over");
      this.take([...(event.dataTransfer?.files ?? [])]);
    });
    this.check();
    return page;
  }

  /** @param {Part | "files"} name */
  chooser(name) {
    const input = h("input", { "type": "file", name, "multiple": name === "files", "class": "unseen", "aria-label": name !== "files" && titles[name] });
    input.addEventListener("change", () => {
      this.take([...(input.files ?? [])], name === "files" ? undefined : name);
      input.value = "";
    });
    return input;
  }

  /** @param {Part} part */
  slot(part) {
    const held = (this.slots[part] = h("span", { class: "held" }));
    return h("div", { class: "slot" }, h("strong", {}, titles[part]), held, h("label", { class: "button" }, "Choose", this.chooser(part)));
  }

  /** @param {File[]} files @param {Part} [part] Without it, each file's part is told from its contents. */
  take(files, part) {
    this.check(async () => {
      /** @type {Form["inputs"]} */
      const taken = {};
      for (const file of files) {
        need(file.size <= maxMessage, `${file.name} is larger than 64 MiB. Check it with foil-verify.`);
        const bytes = new Uint8Array(await file.arrayBuffer());
        const role = part ?? /** @type {Part} */ (await guessPart(bytes));
        need(!taken[role], `${taken[role]?.name} and ${file.name} both look like the ${titles[role].toLowerCase()}. Choose each file in its own row.`);
        taken[role] = { name: file.name, bytes };
      }
      Object.assign(this.inputs, taken);
    });
  }

  /** An old verdict must never stand beside new files, so only the last in the queue gives one. @param {() => unknown} [change] */
  check(change) {
    this.waiting++;
    fill(this.result).setAttribute("aria-busy", "true");
    this.queue = this.queue.then(async () => {
      let shown;
      try {
        await change?.();
        this.showInputs();
        if (this.waiting === 1) shown = await this.judge();
      } catch (error) {
        shown = banner("warn", "No verdict", messageOf(error));
      }
      if (--this.waiting === 0) fill(this.result, shown).removeAttribute("aria-busy");
    });
  }

  showInputs() {
    for (const [part, held] of /** @type {[Part, HTMLElement][]} */ (Object.entries(this.slots))) {
      const input = this.inputs[part];
      const remove = h("button", { type: "button", class: "quiet", onclick: () => this.check(() => delete this.inputs[part]) }, "Remove");
      fill(held, input ? [code(input.name), ` ${counted(input.bytes.length, "byte")} `, remove] : (part === "trust" && this.around.trust?.name) || "None");
    }
  }

  /** @template T @param {Input | undefined} input @param {(bytes: Bytes) => T | Promise<T>} parse */
  async read(input, parse) {
    const parsed = input && (await attempt(() => parse(input.bytes)));
    if (parsed instanceof Malformed) throw new Malformed(`${input?.name} cannot be read: ${parsed.message}.`);
    return /** @type {T | undefined} */ (parsed);
  }

  /** @returns {Promise<Message | undefined>} */
  async message() {
    const [signature, secret] = [await this.read(this.inputs.signature, readSignature), await this.read(this.inputs.secret, readSecret)];
    const rest = { topic: this.topic.value.replaceAll(".", "/"), secrets: secret ? [secret] : [] };
    if (rest.topic) checkTopic(rest.topic);
    const digest = this.digest.value.trim().replace(/^sha256:/i, "");
    need(!digest || !(this.inputs.message || signature), "Give the message or its digest, not both. A signature can be checked only with the message.");
    need(!digest || /^[0-9a-f]{64}$/i.test(digest), "A digest is 64 hexadecimal digits.");
    return digest ? { digest: fromHex(digest), ...rest } : this.inputs.message && { body: this.inputs.message.bytes, signature, ...rest };
  }

  /** @returns {Promise<Child>} */
  async judge() {
    fill(this.believed, describeTrust(undefined));
    const unfit = await unfitBrowser();
    need(!unfit, unfit);
    const usual = await this.read(this.around.trust, readTrust);
    const own = await this.read(this.inputs.trust, readTrust);
    const trust = own ?? usual;
    fill(this.believed, describeTrust(trust, this.inputs.trust ?? this.around.trust));
    const doubt = own && usual && compareTrust(own, usual);

    const [message, receipt] = [await this.message(), await this.read(this.inputs.receipt, readReceipt)];
    if (message && receipt && trust) {
      const found = await verify(message, receipt, trust);
      const { review } = this.around;
      const [verdict, note] = review && trust.ledger === usual?.ledger ? await review(found) : [found];
      return [doubt, card("", describeVerdict(verdict), note)];
    }
    if (!message && !receipt) return doubt;
    const { findReceipt } = this.around;
    const ask = message && !receipt && findReceipt && h("button", {
      type: "button",
      onclick: () => this.check(async () => (this.inputs.receipt = { name: "from this node", bytes: await findReceipt(message) })),
    }, "Ask this node for it");
    return [doubt, notice("info", h("p", {}, `Now add the ${!message ? "message" : !receipt ? "receipt" : "trust file"}.`), ask)];
  }
}

/** A trust file that came with the evidence could be the forger's own. @param {Trust} own @param {Trust} usual */
function compareTrust(own, usual) {
  if (own.ledger !== usual.ledger) return notice("warn", "Your trust file is for another ledger than this page's. A verdict is worth only as much as that file.");
  // The fingerprint covers only the genesis, so retired validators could write a file that shares it.
  need(!diverge(own, usual), "Your trust file has this ledger's fingerprint, but other changes of validators than this page's. One of the two is forged. Keep both, and ask the founders.");
  return own.terms.length < usual.terms.length && notice("warn", "Your trust file pins fewer changes of validators than this page's, so it still believes retired ones.");
}

/** @param {Trust | undefined} trust @param {Input} [input] */
function describeTrust(trust, input) {
  if (!trust) return empty("No trust file yet", "It comes from the ledger's founders, and is the one thing that is taken on faith.");
  const validators = trust.terms.at(-1)?.roster.filter((node) => node.validator).map((node) => node.member);
  return [
    fingerprint(trust),
    remark("Compare this fingerprint with one that a founder gave you, or that ", code("foil trust --format fingerprint"), " prints. Everything else is proved from it."),
    facts([["Ledger", trust.ledger.split("/")[0]], ["Validators", validators?.join(", ")], ["Handovers", `${trust.terms.length - 1} pinned`], ["Source", input?.name]]),
  ];
}

/** @param {Verdict} v */
function describeVerdict(v) {
  const tone = v.code === "verified" ? "good" : v.code === "logged-unsigned" || v.code === "secret-needed" ? "warn" : "bad";
  return [
    banner(tone, sentence(words[v.code]), v.detail + "."),
    facts([
      ["Signer", v.subject ?? v.agreement?.signers.join(", ")],
      ["Key", v.key && code(v.key)],
      ["Signed", v.subject && [time(v.signed), " by the signer's clock, as number ", v.seq]],
      ["Topic", v.topic && code(v.topic)],
      ["Agreement", v.under],
      ["Sealed", v.sealed],
      ["Terms", v.agreement && code("sha256:" + v.agreement.hash)],
      ["Logged", v.ledger && [time(v.logged), v.observer && ` by ${v.observer}`, `, as entry ${v.index}`]],
      ["Verdict", code(v.code)],
    ]),
  ];
}

/** @param {Surroundings} around */
export const verifier = (around) => new Form(around).render();
