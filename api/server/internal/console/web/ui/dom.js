// Everything on a page is made here, so no string is ever read as markup.

/** What may go inside an element. False, null and undefined are left out. @typedef {Node | string | number | bigint | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Child */
/** A function is a listener, named like onclick. @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** Characters that would hide text or turn it around. */
export const unseen = /(?![\n\t])[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/gu;

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.flat(3).flatMap((child) => {
    if (child === false || child === null || child === undefined) return [];
    if (child instanceof Node) return child;
    return String(child).replace(unseen, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, ...children);
}

/** @template {Element} E @param {E} element @param {...Child} children */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

const outlines = {
  ticket: "M2 6h20v4a2 2 0 0 0 0 4v4H2v-4a2 2 0 0 0 0-4zM8.5 9v1M8.5 14v1M12 12l1.7 1.7 2.8-3.4",
  overview: "M4 20V11M10 20V4M16 20v-6M22 20H2",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.3 15.3 21 21",
  verify: "M12 3 4.5 6v6c0 4 3 7.5 7.5 9 4.5-1.5 7.5-5 7.5-9V6zM9 12l2.2 2.2L15.2 10",
  gaps: "M2 12h6M16 12h6M8 8v8M16 8v8",
  members: "M13 8a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0M3 20c0-7 13-7 13 0M16.5 5a3.5 3.5 0 0 1 0 6M19 15.5c1.5 1 2.5 2.5 2.5 4.5",
  agreements: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h4",
  reputation: "m12 3.5 2.6 5.5 5.9.8-4.3 4.2 1 6-5.2-2.9L6.8 20l1-6-4.3-4.2 5.9-.8z",
  proposals: "M3 14h18v6H3zM7 14V4h10v10M10 9l1.5 1.5L14 7.5",
  catalogue: "M12 6C10 4.5 7 4 3 4v14c4 0 7 .5 9 2 2-1.5 5-2 9-2V4c-4 0-7 .5-9 2zM12 6v14",
  markets: "M3 10l2-6h14l2 6zM5 10v10h14V10M10 20v-5h4v5",
  policies: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  decisions: "M12 21v-8L5 5M12 13l7-8M5 9.5V5h4.5M19 9.5V5h-4.5",
  good: "M5 12.5 10 17.5 19 7",
  bad: "M6 6l12 12M18 6 6 18",
  warn: "M12 5v9M12 18.5v.5",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
  menu: "M4 7h16M4 12h16M4 17h16",
};

/** @typedef {keyof typeof outlines} Icon */

/** @param {Icon} name */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", outlines[name]);
  return svg;
}

/** Hands the user a file. @param {string} name @param {BlobPart} content */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
