// What surrounds every page: navigation, who is signed in, and how fresh the data is.

import * as clock from "../core/clock.js";
import { h } from "../core/dom.js";
import { duration, timeOfDay } from "../core/format.js";
import { href, inContext } from "../core/route.js";
import { context, rights, session, showsAll } from "../core/session.js";
import { notices } from "./notices.js";
import { banner, withCode } from "./widgets.js";

const TABS = [
  ["Overview", "", ["overview", "group", "event"]],
  ["History", "history", ["history"]],
  ["Rolls", "rolls", ["rolls"]],
  ["Summary", "summary", ["summary"]],
];

// A quicker call would only make the header flicker.
const NOTICED_WAIT_S = 1;

export function shell({ name, step, feeds, content }) {
  const all = Object.values(feeds);
  const stale = all.find((feed) => feed.isStale);
  // What is on screen was read earlier, or for other filters.
  const isBorrowed = all.some((feed) => feed.data && feed.readAt === null);
  const skip = () => document.querySelector("main").focus();
  return [
    h("button.skip", { onclick: skip }, "Skip to content"),
    h(
      "header.top",
      h(
        "div.top-inner",
        h("a.brand", { href: href("") }, h("img", { src: "/icon.svg", alt: "" }), "Forewarn"),
        h(
          "nav",
          { "aria-label": "Pages" },
          context !== null && contextLinks(),
          !showsAll && TABS.map((tab) => link(tab, name)),
        ),
        h("div.top-facts", freshness(all), signedIn()),
      ),
      stale && staleBanner(stale),
      notices(),
    ),
    h("main", { key: step, tabindex: -1, class: (stale || isBorrowed) && "stale" }, content),
  ];
}

function contextLinks() {
  return [
    h("a", { href: inContext(""), "aria-current": showsAll && "page" }, "All contexts"),
    !showsAll && h("strong.context", { title: context }, context),
  ];
}

function link([text, page, covers], name) {
  return h("a", { href: href(page), "aria-current": covers.includes(name) && "page" }, text);
}

function freshness(feeds) {
  const [tone, text] = feeds.some((feed) => feed.isStale)
    ? ["warn", "Stale"]
    : feeds.some((feed) => feed.error)
      ? ["bad", "No data"]
      : feeds.some((feed) => feed.readAt === null)
        ? ["plain", "Loading"]
        : ["good", "Live"];
  const time = `${timeOfDay(clock.now())} UTC`;
  const waitedS = Math.max(...feeds.map((feed) => feed.waitedS));
  return [
    waitedS >= NOTICED_WAIT_S && h("span.reading", { key: "wait" }, `Reading… ${duration(waitedS)}`),
    h("span.freshness", h("span.dot", { class: tone }), text),
    clock.isSet() && h("span.clock", { title: "The control plane's clock" }, time),
  ];
}

function signedIn() {
  const { me } = session;
  if (!me || showsAll) return null;
  return [
    h("span.host", { title: me.control_url }, new URL(me.control_url).host),
    h("span.who", h("bdi", me.name), h("span.role", rights().role)),
  ];
}

function staleBanner(feed) {
  return banner(
    "warn",
    h("strong", "This data is stale. "),
    withCode(feed.error?.message ?? "The control plane is slow to answer."),
    // Hidden from screen readers, which would repeat it every second.
    h("span", { "aria-hidden": "true" }, ` Last read ${duration(feed.ageS)} ago.`),
  );
}
