// Actions whose dialog was left before the control plane answered. Each stays above the page until
// its reader dismisses it.

import { localNow } from "../core/clock.js";
import { h } from "../core/dom.js";
import { duration } from "../core/format.js";
import { href, inContext } from "../core/route.js";
import { withCode } from "./widgets.js";

const left = new Set();

/** `action` is {name, context, sentAt}, and gains an `outcome` or an `error`. */
export const keepInView = (action) => left.add(action);

export function waited(since) {
  // Hidden from screen readers, which would repeat it every second.
  return h("span", { "aria-hidden": "true" }, ` Waiting for ${duration(localNow() - since)}.`);
}

/** Whether a failed action was made, and why it failed. */
export function failure({ error, sentAt, context }) {
  if (!sentAt || error.isRefusal) return [h("strong", "Nothing was changed. "), withCode(error.message)];
  const history = href("history", { last: "1h" });
  return [
    h("strong", "The change may or may not have been made. "),
    withCode(error.message),
    " ",
    h("a", { href: context ? inContext(context, history) : history, target: "_blank" }, "See History"),
  ];
}

export function notices() {
  return [...left].map((action) => {
    const onclick = () => {
      left.delete(action);
      dispatchEvent(new Event("forewarn:acted"));
    };
    const [tone, ...words] = action.outcome
      ? ["good", h("strong", "Done."), action.outcome]
      : action.error
        ? ["bad", failure(action)]
        : ["warn", "The request was sent, and may still take effect.", waited(action.sentAt)];
    const dismiss = tone !== "warn" && h("button.small", { onclick }, "Dismiss");
    const props = { key: action.sentAt, class: tone, role: "status" };
    return h("div.banner.notice", props, h("div", `${action.name}: `, words), dismiss);
  });
}
