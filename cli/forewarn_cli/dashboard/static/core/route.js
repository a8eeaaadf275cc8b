// The page and its filters live in the address, so that Back, reload and links all work.

import { searchOf } from "./api.js";

export function current() {
  const [, page, search] = /^(?:#\/?)?([^?]*)\??(.*)$/s.exec(location.hash);
  return { page, params: Object.fromEntries(new URLSearchParams(search)) };
}

export function href(page, params = {}) {
  return `#/${page}${searchOf(params)}`;
}

export function inContext(context, hash = href("")) {
  return `/?${new URLSearchParams({ context })}${hash}`;
}

/** This page's address, with some parameters changed. Null removes one. */
export function hrefWith(changes) {
  const { page, params } = current();
  return href(page, { ...params, ...changes });
}

/** Changes parameters without adding a step to Back. */
export function setParams(changes) {
  history.replaceState(history.state, "", hrefWith(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
