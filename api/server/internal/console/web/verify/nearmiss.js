import { cleanText, fromChars, toChars, utf8 } from "./bytes.js";
import { attempt, Malformed } from "./verdict.js";
/** @import { Bytes } from "./bytes.js" */

const mark = "\xef\xbb\xbf";

/**
 * Yields what a message may have been before an editor, a shell or a checkout
 * touched it, the nearest first. That explains a refusal, and never turns one into a yes.
 * @param {Bytes} body
 */
export async function* nearMisses(body) {
  if (body.length > 32 << 20) return;
  const chars = toChars(body);
  const marked = chars.startsWith(mark);
  const decoded = /^(\xff\xfe|\xfe\xff)/.test(chars) ? await attempt(() => cleanText(body)) : undefined;
  const recoded = decoded !== undefined && !(decoded instanceof Malformed);
  const own = recoded ? toChars(utf8(decoded)) : chars.slice(marked ? mark.length : 0);
  const unix = own.replaceAll("\r\n", "\n");

  const all = [
    { text: own, end: own.includes("\r\n") ? "\r\n" : "\n", why: [] },
    { text: unix, end: "\n", why: ["CRLF line ends in place of LF"] },
    { text: unix.replaceAll("\n", "\r\n"), end: "\r\n", why: ["LF line ends in place of CRLF"] },
  ].flatMap(({ text, end, why }) => {
    const [other, newline] = text.endsWith("\n") ? [text.replace(/\r?\n$/, ""), "an added final newline"] : [text + end, "a missing final newline"];
    const [start, otherStart, marking] = marked ? [mark, "", "an added byte order mark"] : ["", mark, "a missing byte order mark"];
    return [
      { text: start + text, why },
      { text: start + other, why: [...why, newline] },
      { text: otherStart + text, why: [...why, marking] },
      { text: otherStart + other, why: [...why, newline, marking] },
    ];
  });
  for (const { text, why } of all.sort((a, b) => a.why.length - b.why.length)) {
    if (text !== chars) yield { body: fromChars(text), difference: [...(recoded ? ["being saved as UTF-16"] : []), ...why].join(" and ") };
  }
}
