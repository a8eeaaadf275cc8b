// Every context at once. Each link and button belongs to the context of its own row.

import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { counted, label, listed, number } from "../core/format.js";
import { href, inContext } from "../core/route.js";
import { identitySource, session } from "../core/session.js";
import { countdown, inOrder, stageBadge, vmNames, whyOf } from "../parts/events.js";
import { alertText } from "../parts/remedies.js";
import * as status from "../parts/status.js";
import {
  badge,
  empty,
  filterBox,
  fromNow,
  muted,
  paged,
  panel,
  stats,
  table,
  withCode,
} from "../parts/widgets.js";
import { judge, prepare } from "./overview.js";

const ROWS_PER_PAGE = 10;
const WHOLE_FLEET = "*";

const names = () => session.me?.contexts ?? [];

export const title = () => "All contexts";

/** Each context is read by itself, so that a slow context does not delay the others. */
export function sources() {
  const source = (context) => ({ route: "status", context, everyS: status.STATUS_EVERY_S, prepare });
  const both = (name) => [
    [`status ${name}`, source(name)],
    [`me ${name}`, identitySource(name)],
  ];
  return Object.fromEntries(names().flatMap(both));
}

export function view(feeds, params) {
  // What was read earlier says nothing of now.
  const all = names().map((name) => {
    const feed = feeds[`status ${name}`];
    return { name, feed, me: feeds[`me ${name}`].data, fleet: feed.isFresh ? feed.data : null };
  });
  const known = all.filter((each) => each.fleet);
  const gather = (field) =>
    known.flatMap(({ name, me, fleet }) => fleet[field].map((each) => ({ ...each, context: name, me })));
  const lists = Object.fromEntries(
    ["alerts", "events", "holds", "groups"].map((field) => [field, gather(field)]),
  );
  return [
    h("div.verdict", { key: "verdict" }, verdict(all, lists.alerts), figures(all, known, lists)),
    contextsPanel(all),
    h(
      "div.columns",
      { key: "columns" },
      h("div.stack", alertsPanel(lists.alerts), eventsPanel(lists.events)),
      h("div.stack", holdsPanel(lists.holds), groupsPanel(lists.groups, params.find ?? "")),
    ),
  ];
}

// A control plane that has not answered by then is unknown, though its call goes on.
const LOADING_S = 15;
const isLoading = ({ feed }) => feed.readAt === null && !feed.error && feed.waitedS < LOADING_S;

function verdict(all, alerts) {
  const unknown = all.filter((each) => !each.fleet);
  const missing = listed(unknown.map((each) => each.name));
  const [tone, sign, text] = judgeAll(all, unknown, alerts);
  return h(
    "div.judgement",
    h("span.sign", { class: tone, "aria-hidden": "true" }, sign),
    h(
      "div",
      h("h1", { "aria-live": "polite" }, text),
      unknown.length > 0 && h("p.detail", `Nothing is known of ${missing}, which the figures omit.`),
    ),
  );
}

function judgeAll(all, unknown, alerts) {
  if (alerts.length) {
    const tone = alerts.some((alert) => status.alertTone(alert) === "bad") ? "bad" : "warn";
    return [tone, "!", `${counted(alerts.length, "alert")} open`];
  }
  if (unknown.length)
    return unknown.every(isLoading)
      ? ["plain", "…", "Loading…"]
      : ["bad", "?", `${counted(unknown.length, "context")} unknown`];
  const judged = all.map(({ name, fleet }) => [...judge(fleet, false), name]);
  const doubt = judged.find(([, sign]) => sign === "!") ?? judged.find(([, sign]) => sign === "?");
  if (doubt) return [doubt[0], doubt[1], `${doubt[2]} in ${doubt[3]}`];
  return judged.find(([tone]) => tone === "good") ?? judged[0];
}

function figures(all, known, { events, holds }) {
  const total = (field) => number(known.reduce((sum, { fleet }) => sum + fleet[field], 0));
  return stats(
    ["Contexts known", number(known.length), `of ${number(all.length)}`],
    ["VMs available", total("available"), `of ${total("members")}`],
    ["Open events", number(events.length)],
    ["Holds", number(holds.length)],
  );
}

function link(context, text, page = "", params = {}) {
  return h("a.name", { href: inContext(context, href(page, params)) }, text);
}

const groupIn = (context, name) => link(context, name, "group", { name });
const CONTEXT = ["Context", ({ context }) => link(context, context), "tight"];

function contextsPanel(all) {
  const figure = (title, of) => [title, ({ fleet }) => (fleet ? of(fleet) : muted("?")), "figure"];
  const columns = [
    ["Context", ({ name }) => link(name, name), "tight"],
    ["State", state, "prose"],
    figure("Available", (each) => [number(each.available), muted(` of ${number(each.members)}`)]),
    figure("Groups", (each) => number(each.groups.length)),
    figure("Under way", (each) => number(each.underWay)),
    figure("Waiting", (each) => number(each.waiting)),
    figure("Policy", (each) => (each.policy_version ? `v${each.policy_version}` : "Default")),
  ];
  return panel(
    { title: "Contexts", count: all.length },
    table(columns, all, (each) => each.name),
  );
}

function state(context) {
  const { feed, fleet } = context;
  if (isLoading(context)) return badge("plain", "Loading");
  if (!fleet) {
    const why = feed.error?.message ?? "The control plane is slow to answer.";
    return [badge("bad", "Unknown"), " ", muted(withCode(why))];
  }
  const [tone, , text] = judge(fleet, false);
  return [badge(tone, text), fleet.sweep_is_late && [" ", badge("warn", "Timer is late")]];
}

function list({ title, tools }, rows, columns, keyOf, ifEmpty) {
  const draw = (shown) => table(columns, shown, (row) => `${row.context}|${keyOf(row)}`);
  return panel(
    { title, count: rows.length, tools },
    rows.length ? paged(title, rows, ROWS_PER_PAGE, draw) : empty(ifEmpty),
  );
}

function alertsPanel(alerts) {
  if (!alerts.length) return null;
  const where = ({ context, group }) =>
    group === WHOLE_FLEET ? "Control plane" : groupIn(context, group);
  const columns = [
    ["Alert", (alert) => badge(status.alertTone(alert), label(alert.kind)), "tight"],
    CONTEXT,
    ["Group", where, "subject"],
    ["What", alertText, "prose"],
  ];
  const isLesser = (alert) => status.alertTone(alert) !== "bad";
  const worstFirst = alerts.toSorted((a, b) => isLesser(a) - isLesser(b));
  return list({ title: "Alerts" }, worstFirst, columns, (each) => `${each.group}|${each.kind}`);
}

function eventsPanel(events) {
  const subject = (event) => [
    link(event.context, `${event.type} of ${vmNames(event)}`, "event", { id: event.id }),
    h("span.under", groupIn(event.context, event.group)),
  ];
  const columns = [
    ["Stage", stageBadge, "tight"],
    CONTEXT,
    ["Event", subject, "subject"],
    ["Countdown", countdown, "tight"],
    ["Why", (event) => whyOf(event, link(event.context, "Explain", "event", { id: event.id })), "prose"],
  ];
  const keyOf = (event) => `${event.group}|${event.id}`;
  return list({ title: "Open events" }, inOrder(events), columns, keyOf, "None in the contexts that answered.");
}

function holdsPanel(holds) {
  const what = (hold) => [
    h("strong.name", hold.match),
    h("span.under", hold.reason, " · ends ", fromNow(seconds(hold.until))),
    status.idleHoldWarning(hold),
  ];
  const columns = [CONTEXT, ["Hold", what, "prose"]];
  return holds.length > 0 && list({ title: "Holds" }, holds, columns, status.keyOfHold);
}

function groupsPanel(groups, find) {
  const found = groups
    .filter((group) => group.name.includes(find.toLowerCase()))
    .sort((a, b) => (status.slotsUsed(b) > 0) - (status.slotsUsed(a) > 0));
  const columns = [
    CONTEXT,
    ["Group", (group) => groupIn(group.context, group.name), "prose"],
    ["Budget in use", status.budgetMeter, "tight"],
  ];
  const heading = { title: "Groups", tools: filterBox("find", "Find a group", "Groups") };
  return list(heading, found, columns, (group) => group.name, "None in the contexts that answered.");
}
