// One group: its budget, and a timeline with a lane for each VM.

import { now, seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { counted, listed, number, relative } from "../core/format.js";
import { href } from "../core/route.js";
import { holdButton } from "../parts/actions.js";
import { eventsPanel, inOrder, isUnderWay, isWaiting } from "../parts/events.js";
import { rollsPanel } from "../parts/rolls.js";
import * as status from "../parts/status.js";
import { timeline } from "../parts/timeline.js";
import {
  badge,
  empty,
  filterBox,
  heading,
  incompleteLink,
  pageNumber,
  pager,
  panel,
  pending,
  stats,
  withCode,
} from "../parts/widgets.js";
import { fixedWindow, movers, presets, windowQuery } from "../parts/window.js";

const TIMELINE_EVERY_S = 5;
// Little is added to the history of a window that has ended.
const PAST_TIMELINE_EVERY_S = 60;

const nameOf = (params) => params.name?.trim().toLowerCase() ?? "";

export const title = (params) => nameOf(params) || "Group";

export function sources(params) {
  const group = nameOf(params);
  if (!group) return {};
  const isPast = fixedWindow(params)?.end < now();
  const query = { group, ...windowQuery(params), vm: params.vm, page: pageNumber("lanes") };
  const prepare = (answer) => only(group, answer);
  return {
    state: { route: "status", query: { group }, everyS: status.STATUS_EVERY_S, prepare },
    lanes: { route: "timeline", query, everyS: isPast ? PAST_TIMELINE_EVERY_S : TIMELINE_EVERY_S },
  };
}

/** The control plane takes a name as a glob, so the answer may hold other groups too. */
function only(name, answer) {
  const group = answer.groups.find((each) => each.name === name);
  return {
    ...answer,
    group,
    alerts: answer.alerts.filter((alert) => alert.group === name),
    leases: answer.leases.filter((lease) => lease.group === name),
    events: inOrder(group?.events ?? []),
    causes: new Map(group?.unavailable.map((vm) => [vm.vm_id, vm.cause])),
  };
}

export function view({ state, lanes }, params) {
  const name = nameOf(params);
  if (!name) return incompleteLink("group");
  const { data } = state;
  const link = (page, text) => h("a.button", { href: href(page, { group: name }) }, text);
  const top = heading(
    [h("span.name", name), data?.group?.held && badge("warn", "Held")],
    null,
    link("history", "History"),
    link("summary", "Summary"),
    holdButton(name),
  );
  if (!data) return [top, pending(state)];
  return [
    top,
    status.sweepWarning(data),
    data.group ? figures(data.group) : h("p.detail", "No VM is in this group now."),
    data.group?.moves?.map(waitingMove),
    status.alertsPanel(data.alerts, { showGroup: false }),
    rollsPanel([data.group], { showGroup: false }),
    timelinePanel(lanes, data.causes, params),
    data.group && [
      eventsPanel(data.events, { showGroup: false }),
      h(
        "div.columns",
        { key: "columns" },
        unavailablePanel(status.unavailableIn(data.group)),
        h("div.stack", status.holdsPanel(data.holds), status.leasesPanel(data.leases)),
      ),
    ],
  ];
}

function waitingMove({ name, to, message }) {
  const words = [h("strong", `${name} is tagged for the group ${to}. `), withCode(message)];
  return h("div.banner.plain", { key: `${name}|${to}` }, h("p", words));
}

function figures(group) {
  const limits = [
    group.max_unavailable !== null && `at most ${number(group.max_unavailable)} out`,
    group.min_available !== null && `at least ${number(group.min_available)} serving`,
    group.max_unavailable_zones && `${counted(group.max_unavailable_zones, "zone")} at a time`,
  ];
  const window = seconds(group.next_window);
  const breaks = seconds(group.breaks_at);
  return stats(
    ["VMs available", number(group.available), `of ${number(group.members)}`],
    ["Budget in use", status.budgetMeter(group), limits.filter(Boolean).join(", ")],
    group.leaders?.length > 0 && ["Leader", h("span.name", listed(group.leaders))],
    ["Under way", number(group.events.filter(isUnderWay).length)],
    ["Waiting", number(group.events.filter(isWaiting).length)],
    breaks !== null && ["A limit breaks", breaks > now() ? relative(breaks) : "Now", "at the queue's pace"],
    window !== null && ["Next window", window > now() ? relative(window) : "Open"],
    group.joining > 0 && ["Joining", number(group.joining), "not yet healthy"],
    group.observing > 0 && ["Observing", number(group.observing), "never drained"],
  );
}

function timelinePanel(feed, causes, params) {
  const tools = [filterBox("vm", "Find a VM", "lanes"), presets(params)];
  return panel(
    { title: "Timeline", tools },
    feed.data ? [movers(params, feed.data), lanesOf(feed.data, causes)] : pending(feed),
  );
}

function lanesOf(data, causes) {
  if (!data.lane_count) return empty("No VM to show.", "Try another name, or a longer window.");
  return [
    !data.episode_count && h("p.note", "No event touched these VMs in this window."),
    timeline(data, causes),
    pager("lanes", data.page, data.per_page, data.lane_count),
  ];
}

function unavailablePanel(vms) {
  return panel(
    { title: "VMs out of service", count: vms.length },
    vms.length
      ? status.unavailableTable(vms, { showGroup: false })
      : empty("Every VM is available."),
  );
}
