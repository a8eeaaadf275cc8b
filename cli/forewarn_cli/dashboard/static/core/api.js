// Calls to the dashboard's own server, which holds the sign-in.

import { context } from "./session.js";

const KEY = "forewarn-key";
const UNREACHABLE = "The dashboard's server does not answer. Is `forewarn dashboard` running?";
const [STILL_WAITING, ASK_AGAIN_MS] = [202, 400];

class Problem extends Error {
  constructor({ reason, message }, status) {
    super(message);
    this.reason = reason;
    // After any other failure, an action may have been carried out all the same.
    this.isRefusal = status >= 400 && status < 500 && reason !== "no_answer";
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

export function post(route, body, to = context) {
  return call(route, { method: "POST", body: JSON.stringify(body) }, to);
}

/** A slow call gets a ticket, so that it keeps none of the browser's few connections. */
async function call(path, options, to) {
  const headers = { "X-Forewarn-Key": localStorage.getItem(KEY) ?? "none", Prefer: "respond-async" };
  if (to !== null) headers["X-Forewarn-Context"] = to;
  // With its cache in play, Chromium queues calls to one address, whatever their contexts.
  const always = { headers, cache: "no-store", signal: options.signal };
  let [status, answer] = await exchange(path, { ...options, ...always });
  while (status === STILL_WAITING) {
    await new Promise((wake) => setTimeout(wake, ASK_AGAIN_MS));
    [status, answer] = await exchange(`answers/${answer?.ticket}`, always);
  }
  if (status === 200 && answer) return answer;
  const message = `The dashboard's server failed (HTTP ${status}). See its terminal.`;
  throw new Problem(answer ?? { reason: "failed", message }, status);
}

async function exchange(path, options) {
  let response;
  try {
    response = await fetch(`/api/${path}`, options);
  } catch {
    throw new Problem({ reason: "unreachable", message: UNREACHABLE });
  }
  return [response.status, await response.json().catch(() => null)];
}
