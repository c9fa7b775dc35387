// The node's API, as a session reads it.
//
// The session's secret is kept in storage, which belongs to this origin and port
// alone, and is sent only by the code below. A cookie would go to every port of the
// host, and with requests that other sites cause.

/** @import { Routes } from "./model.js" */

const storageKey = "foil-session " + new URL(".", location.href).pathname;

/** Is told, with a "signed-out" event whose detail is the reason, when the node ends the session. */
export const session = new EventTarget();

export class Problem extends Error {
  /** @param {string} code @param {string} detail */
  constructor(code, detail) {
    super(detail.charAt(0).toUpperCase() + detail.slice(1).replace(/\.?$/, "."));
    this.code = code;
  }
}

let skew = 0;

/** Returns the node's time, by which keys and agreements expire. */
export const now = () => Date.now() + skew;

export const hasSession = () => localStorage.getItem(storageKey) !== null;

/** @typedef {Record<string, string | number | bigint | boolean | undefined>} Parameters */

/** Leaves out what is empty. @param {Parameters} parameters */
export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  return given.length > 0 ? "?" + new URLSearchParams(given.map(([name, value]) => [name, String(value)])) : "";
}

/** @param {string} path Relative to the console. @param {RequestInit} [init] */
export async function request(path, init = {}) {
  const authorization = localStorage.getItem(storageKey);
  const headers = { ...init.headers, ...(authorization && { authorization }) };
  const response = await fetch(path, { ...init, headers, redirect: "error", signal: AbortSignal.timeout(90000) }).catch(() => {
    throw new Problem("no-answer", "the node did not answer. Check that it is running and that you can reach it");
  });
  // The header counts whole seconds, so it corrects only a clock that is plainly wrong.
  const difference = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(difference) > 5000 ? difference : 0;
  if (response.ok) return response;

  const { code = "failed", detail = `the node answered with status ${response.status}` } = await response.json().catch(() => ({}));
  const problem = new Problem(code, detail);
  // A link that fails says nothing of the session that the browser has.
  const isSignIn = path === "session" && init.method === "POST";
  if (response.status === 401 && !isSignIn && authorization === localStorage.getItem(storageKey)) {
    localStorage.removeItem(storageKey);
    session.dispatchEvent(new CustomEvent("signed-out", { detail: problem.message }));
  }
  throw problem;
}

/** @param {string} path @param {RequestInit} [init] */
export const getBytes = async (path, init) => new Uint8Array(await (await request("../v1/" + path, init)).arrayBuffer());

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Parameters} [parameters] Those that the route names in braces go into its path.
 * @returns {Promise<Routes[Route]>}
 */
export async function get(route, parameters = {}) {
  const query = { ...parameters };
  const path = route.replace(/\{(\w+)\}/g, (_, name) => {
    delete query[name];
    const part = String(parameters[name]);
    if (!/^[\w-][\w.-]*$/.test(part)) throw new Problem("not-found", "nothing has that name");
    return part;
  });
  return (await request("../v1/" + path + queryString(query))).json();
}

/** Trades a link's secret for a session. @param {string} secret */
export async function signIn(secret) {
  const { authorization } = await (await request("session", { method: "POST", body: secret })).json();
  localStorage.setItem(storageKey, authorization);
}

export async function signOut() {
  const ended = request("session", { method: "DELETE" });
  localStorage.removeItem(storageKey);
  await ended;
}

/** @returns {Promise<import("./model.js").Viewer>} */
export const getViewer = async () => (await request("session")).json();

// Another tab has signed in or out.
addEventListener("storage", (event) => event.key === storageKey && location.reload());
