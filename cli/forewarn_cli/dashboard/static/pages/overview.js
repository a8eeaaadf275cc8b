// Is anything wrong, and what happens next?

import { now, seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { counted, listed, number } from "../core/format.js";
import { holdButton } from "../parts/actions.js";
import {
  deadlineOf,
  eventsPanel,
  inOrder,
  isUnderWay,
  isWaiting,
  vmNames,
} from "../parts/events.js";
import { rollsPanel } from "../parts/rolls.js";
import * as status from "../parts/status.js";
import {
  badge,
  empty,
  eventLink,
  filterBox,
  fromNow,
  groupLink,
  muted,
  paged,
  panel,
  pending,
  stats,
  table,
} from "../parts/widgets.js";

const GROUPS_PER_PAGE = 15;
const byName = new Intl.Collator("en", { numeric: true }).compare;

export const title = () => "Overview";
export const sources = () => ({
  fleet: { route: "status", everyS: status.STATUS_EVERY_S, prepare },
});

/** Work that grows with the fleet is done once for each answer, and not at each redraw. */
export function prepare(answer) {
  const alerted = new Map(
    answer.alerts.toReversed().map((alert) => [alert.group, status.alertTone(alert)]),
  );
  const concern = (group) =>
    8 * alerted.has(group.name) +
    4 * (status.isOverBudget(group) || status.willBreak(group)) +
    2 * (status.slotsUsed(group) > 0) +
    (group.events.length > 0);
  const events = inOrder(answer.groups.flatMap((group) => group.events));
  const total = (field) => answer.groups.reduce((sum, group) => sum + group[field], 0);
  return {
    ...answer,
    alerted,
    events,
    groups: answer.groups.toSorted((a, b) => concern(b) - concern(a) || byName(a.name, b.name)),
    ailing: answer.groups.flatMap(status.unavailableIn).filter((vm) => vm.for_no_event),
    next: nextDue(events),
    members: total("members"),
    available: total("available"),
    waiting: events.filter(isWaiting).length,
    underWay: events.filter(isUnderWay).length,
  };
}

/** An approved event no longer runs against its deadline, so any other is named first. */
function nextDue(events) {
  const dated = events
    .map((event) => ({ event, time: deadlineOf(event)?.time }))
    .filter(({ time }) => time !== undefined)
    .sort((a, b) => a.time - b.time);
  const ahead = dated.find(({ event, time }) => time > now() && event.stage !== "approved");
  return (ahead ?? dated[0])?.event;
}

export function view({ fleet: feed }, params) {
  const fleet = feed.data;
  if (!fleet) return pending(feed);
  return [
    status.sweepWarning(fleet),
    h("div.verdict", { key: "verdict" }, verdict(fleet, !feed.isFresh), figures(fleet)),
    h(
      "div.columns",
      { key: "columns" },
      h(
        "div.stack",
        status.alertsPanel(fleet.alerts, { showGroup: true }),
        rollsPanel(fleet.groups, { showGroup: true }),
        fleet.ailing.length > 0 && ailingPanel(fleet.ailing),
        fleet.groups.length ? eventsPanel(fleet.events, { showGroup: true }) : firstSteps(),
      ),
      h(
        "div.stack",
        status.holdsPanel(fleet.holds, holdButton()),
        fleet.groups.length > 0 && groupsPanel(fleet, params.find ?? ""),
        status.leasesPanel(fleet.leases),
      ),
    ),
  ];
}

export function judge(fleet, isStale) {
  const { alerts, groups, doubts } = fleet;
  if (alerts.length)
    return [status.alertTone(alerts[0]), "!", `${counted(alerts.length, "alert")} open`];
  if (doubts.length) return ["warn", "!", doubts[0]];
  if (isStale || fleet.sweep_is_late) return ["plain", "?", "No alerts at the last check"];
  return groups.length
    ? ["good", "✓", "Nothing is wrong"]
    : ["plain", "…", "No VM has reported yet"];
}

function verdict(fleet, isStale) {
  const [tone, sign, text] = judge(fleet, isStale);
  return h(
    "div.judgement",
    h("span.sign", { class: tone, "aria-hidden": "true" }, sign),
    h("div", h("h1", { "aria-live": "polite" }, text), h("p.detail", whatIsNext(fleet))),
  );
}

function whatIsNext({ next, events }) {
  if (!next)
    return events.length ? "No open event has a deadline ahead." : "No event is scheduled.";
  const { time, name } = deadlineOf(next);
  const event = eventLink(next.id, `${next.type} of ${vmNames(next)}`);
  if (next.stage === "approved") return ["Next: Azure starts the approved ", event, "."];
  return [
    "Next: the ",
    event,
    time > now() ? " reaches" : " reached",
    ` its ${name} `,
    fromNow(time),
    ".",
  ];
}

function figures(fleet) {
  return stats(
    ["VMs available", number(fleet.available), `of ${number(fleet.members)}`],
    ["Under way", number(fleet.underWay)],
    ["Waiting", number(fleet.waiting)],
    ["Policy", fleet.policy_version ? `v${fleet.policy_version}` : "Default"],
  );
}

function ailingPanel(vms) {
  const title = "VMs out with no event";
  return panel({ title, count: vms.length }, status.unavailableTable(vms, { showGroup: true }));
}

function firstSteps() {
  const hint = "A group appears when its first agent calls. On a VM, run `forewarn-agent check`.";
  return panel({ title: "Groups" }, empty("No groups yet.", hint));
}

function groupsPanel({ groups, alerted }, find) {
  const found = groups.filter((group) => group.name.includes(find.toLowerCase()));
  const name = (group) => [groupLink(group.name), notes(group, alerted.get(group.name))];
  const available = (group) => [number(group.available), muted(` of ${number(group.members)}`)];
  const columns = [
    ["Group", (group) => h("div.notes", name(group)), "prose"],
    ["Available", available, "figure"],
    ["Budget in use", status.budgetMeter, "tight"],
  ];
  const draw = (shown) => table(columns, shown, (group) => group.name);
  return panel(
    { title: "Groups", count: groups.length, tools: filterBox("find", "Find a group", "groups") },
    found.length
      ? paged("groups", found, GROUPS_PER_PAGE, draw)
      : empty("No group has that in its name."),
  );
}

function notes(group, alertTone) {
  const window = seconds(group.next_window);
  return [
    alertTone && badge(alertTone, "Alert"),
    status.isOverBudget(group) && badge("bad", "Over budget"),
    status.willBreak(group) && badge("warn", "Limit will break"),
    group.held && badge("warn", "Held"),
    group.moves?.length > 0 && badge("plain", "Group change waiting"),
    group.observing > 0 && badge("plain", `${number(group.observing)} observing`),
    group.joining > 0 && badge("plain", `${number(group.joining)} joining`),
    group.leaders?.length > 0 && muted("Led by ", h("span.name", listed(group.leaders))),
    window > now() && muted("Window ", fromNow(window)),
  ];
}
