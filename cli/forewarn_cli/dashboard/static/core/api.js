// Calls to the dashboard's own server, which holds the sign-in.

import { context } from "./session.js";

const KEY = "forewarn-key";
const UNREACHABLE = "The dashboard's server does not answer. Is `forewarn dashboard` running?";

class Problem extends Error {
  constructor({ reason, message }) {
    super(message);
    this.reason = reason;
  }
}

/** Moves a key out of the address bar, into storage that other ports cannot read. */
export function adoptKey() {
  const key = /^#key=([\w-]+)$/.exec(location.hash)?.[1];
  if (key) {
    localStorage.setItem(KEY, key);
    history.replaceState(null, "", `/${location.search}#/`);
  }
}

export function searchOf(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export function get(route, query = {}, signal = undefined, from = context) {
  return call(`${route}${searchOf(query)}`, { signal }, from);
}

export function post(route, body) {
  return call(route, { method: "POST", body: JSON.stringify(body) });
}

async function call(path, options, to = context) {
  const headers = { "X-Forewarn-Key": localStorage.getItem(KEY) ?? "none" };
  if (to !== null) headers["X-Forewarn-Context"] = to;
  let response;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers });
  } catch {
    throw new Problem({ reason: "unreachable", message: UNREACHABLE });
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = `The dashboard's server failed (HTTP ${response.status}). See its terminal.`;
  throw new Problem(answer ?? { reason: "failed", message });
}
