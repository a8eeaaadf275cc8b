// The parts of a status that the overview and a group's page both show.

import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { label, number } from "../core/format.js";
import { MATCHES_NO_GROUP, releaseButton } from "./actions.js";
import { messageOf } from "./records.js";
import { alertText, nextSteps } from "./remedies.js";
import {
  badge,
  empty,
  eventLink,
  fromNow,
  groupLink,
  historyLink,
  muted,
  paged,
  panel,
  table,
} from "./widgets.js";

export const STATUS_EVERY_S = 3;
const ITEMS_PER_PAGE = 6;
const VMS_PER_PAGE = 10;
const VMS_LINKED = 3;
// The group of an alert about the control plane itself.
const WHOLE_FLEET = "*";
// A larger budget is drawn as one bar.
const MAX_SLOTS_DRAWN = 10;
const SICK = ["silent", "late", "unhealthy", "not_ready", "stranded"];

export const slotsUsed = (group) => group.members - group.available;
export const isOverBudget = (group) => slotsUsed(group) > group.slots;
export const willBreak = (group) => Boolean(group.breaks_at) && !isOverBudget(group);
const isSick = (vm) => SICK.includes(vm.cause);
export const alertTone = (alert) => (alert.severity === "error" ? "bad" : "warn");

export function budgetMeter(group) {
  const used = slotsUsed(group);
  const cell = (share) => h("span", { "--filled": `${100 * Math.min(1, share)}%` });
  const cells =
    group.slots > MAX_SLOTS_DRAWN || group.slots === 0
      ? cell(used && used / group.slots)
      : Array.from({ length: group.slots }, (_, slot) => cell(slot < used ? 1 : 0));
  return h(
    "span.budget",
    { class: isOverBudget(group) && "over" },
    h("span.meter", { "aria-hidden": "true" }, cells),
    `${number(used)} of ${number(group.slots)}`,
  );
}

export function sweepWarning({ sweep_is_late, last_sweep }) {
  if (!sweep_is_late) return null;
  const last = last_sweep ? ["last ran ", fromNow(seconds(last_sweep))] : "has never run";
  const lead = h("strong", "Alerts may be out of date. ");
  return h(
    "div.banner.warn",
    { key: "sweep" },
    h("p", lead, "The control plane's timer ", last, "."),
  );
}

export function alertsPanel(alerts, { showGroup }) {
  if (!alerts.length) return null;
  const message = (alert) => [alertText(alert), h("p.remedy", whereToLook(alert))];
  const where = ({ group }) => (group === WHOLE_FLEET ? "Control plane" : groupLink(group));
  const columns = [
    ["Alert", (alert) => badge(alertTone(alert), label(alert.kind)), "tight"],
    showGroup && ["Group", where, "subject"],
    ["What", message, "prose"],
    ["Opened", (alert) => muted(fromNow(seconds(alert.opened_at))), "tight end"],
  ];
  const draw = (shown) => table(columns, shown, (alert) => `${alert.group}|${alert.kind}`);
  return panel(
    { title: "Alerts", count: alerts.length },
    paged("alerts", alerts, ITEMS_PER_PAGE, draw),
  );
}

/** An alert about the past has no open event, and its story is in history. */
function whereToLook({ group, events, vms }) {
  if (group === WHOLE_FLEET) return null;
  if (events.length === 1) return eventLink(events[0], "Explain");
  const links = vms.slice(0, VMS_LINKED).map((vm) => historyLink({ group, vm }, vm));
  if (vms.length !== links.length || !vms.length) links.push(historyLink({ group }, group));
  return ["History of ", links.map((link, index) => [index > 0 && ", ", link])];
}

/** Each VM also has its `group`. */
export function unavailableTable(vms, { showGroup }) {
  const name = (vm) => [
    historyLink({ group: vm.group, vm: vm.name }, vm.name),
    showGroup && h("span.under", groupLink(vm.group)),
  ];
  const why = (vm) => [
    vm.failing_check && messageOf({ message: vm.failing_check }),
    nextSteps(vm.steps),
  ];
  const columns = [
    ["State", (vm) => badge(isSick(vm) ? "bad" : "busy", label(vm.cause)), "tight"],
    ["VM", name, "subject"],
    ["Why", why, "prose"],
    ["Last heard", (vm) => muted(fromNow(seconds(vm.last_heard))), "tight end"],
  ];
  const draw = (shown) => table(columns, shown, (vm) => `${vm.group}|${vm.vm_id}`);
  return paged("out", vms, VMS_PER_PAGE, draw);
}

export const unavailableIn = (group) =>
  group.unavailable.map((vm) => ({ ...vm, group: group.name }));

export const keyOfHold = (hold) => `${hold.match}|${hold.by_team}`;
export const idleHoldWarning = (hold) =>
  !hold.matches_a_group && h("p.banner.warn", { key: "idle" }, MATCHES_NO_GROUP);

export function holdsPanel(holds, tools) {
  const item = (hold) =>
    h(
      "li",
      { key: keyOfHold(hold) },
      h("div.with-action", h("strong.name", hold.match), releaseButton(hold)),
      h("p", hold.reason),
      idleHoldWarning(hold),
      h(
        "p.muted",
        h("bdi", hold.actor),
        " · ends ",
        fromNow(seconds(hold.until)),
        hold.strict ? " · strict" : " · may give way",
        hold.by_team && " · placed by the team",
      ),
    );
  return panel(
    { title: "Holds", count: holds.length, tools },
    holds.length
      ? paged("holds", holds, ITEMS_PER_PAGE, (shown) => h("ul.items", shown.map(item)))
      : empty("No holds.", "A hold keeps Azure's maintenance from starting early."),
  );
}

export function leasesPanel(leases) {
  if (!leases.length) return null;
  const item = (lease) =>
    h(
      "li",
      { key: lease.vm_id },
      h(
        "div.with-action",
        h("strong.name", lease.vm),
        badge(lease.state === "protected" ? "good" : "warn", label(lease.state)),
      ),
      h("p", groupLink(lease.group), ` · against ${lease.level}`),
      lease.until && h("p.muted", h("bdi", lease.actor), " · ends ", fromNow(seconds(lease.until))),
    );
  return panel(
    { title: "Protection leases", count: leases.length },
    paged("leases", leases, ITEMS_PER_PAGE, (shown) => h("ul.items", shown.map(item))),
  );
}
