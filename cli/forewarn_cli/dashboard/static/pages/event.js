// One event: what blocks it now, and its story so far.

import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { counted, duration, label, listed } from "../core/format.js";
import { approveButton } from "../parts/actions.js";
import { stageBadge } from "../parts/events.js";
import { messageOf } from "../parts/records.js";
import { nextSteps } from "../parts/remedies.js";
import { STATUS_EVERY_S } from "../parts/status.js";
import {
  at,
  badge,
  empty,
  fromNow,
  groupLink,
  heading,
  incompleteLink,
  muted,
  paged,
  panel,
  pending,
  table,
  withCode,
} from "../parts/widgets.js";

const STEPS_PER_PAGE = 50;
const VMS_PER_PAGE = 10;
const DRAINS = new Map([
  ["running", "Draining"],
  ["done", "Drained"],
]);

export const title = (params) => `Event ${params.id?.slice(0, 8) ?? ""}`;

export function sources({ id }) {
  if (!id?.trim()) return {};
  return { story: { route: "explain", query: { event: id.trim() }, everyS: STATUS_EVERY_S, prepare } };
}

function prepare(answer) {
  const { event, records } = answer;
  const names = [...(event?.vms.map((vm) => vm.name) ?? []), ...records.map((record) => record.vm)];
  return {
    ...answer,
    steps: merged(records),
    vms: [...new Set(names)].filter(Boolean),
    type: event?.type ?? records.at(-1).event_type,
    group: event?.group ?? records.at(-1).group,
    notBefore: seconds(
      event?.not_before ?? records.findLast((each) => each.not_before)?.not_before,
    ),
    firstSeen: seconds(records[0]?.time ?? event.first_seen),
  };
}

/** The same step on several VMs is told once only if they would all show the same time. */
function merged(records) {
  const [steps, latest] = [[], new Map()];
  for (const record of records) {
    const [time, kind] = [seconds(record.time), `${record.step}|${record.message}`];
    const same = latest.get(kind);
    if (same && Math.floor(time) === Math.floor(same.time) && !same.vms.has(record.vm)) {
      same.vms.add(record.vm);
    } else {
      steps.push({ ...record, time, vms: new Set([record.vm]) });
      latest.set(kind, steps.at(-1));
    }
  }
  return steps;
}

export function view({ story: feed }) {
  if (!feed) return incompleteLink("event");
  const story = feed.data;
  if (!story) return pending(feed);
  const { event } = story;
  return [
    heading(
      [
        h("span.name", `${story.type} of ${listed(story.vms)}`),
        event ? stageBadge(event) : badge("plain", "Over"),
        !event?.turn_failed && story.outcomes.map(({ words, tone }) => badge(tone, label(words))),
      ],
      [groupLink(story.group), " · ", h("code", story.event_id)],
      event && approveButton(event, event.awaits_approval ? "button.primary" : "button"),
    ),
    h(
      "div.columns",
      h("div.stack", event && nowPanel(story), storyPanel(story)),
      h("div.stack", factsPanel(story), event && vmsPanel(event.vms)),
    ),
  ];
}

function nowPanel({ event, blockers }) {
  const remedy = event.steps.length > 0 && h("div.note", nextSteps(event.steps));
  if (!blockers.length) return panel({ title: "Now" }, h("p.body", withCode(event.message)), remedy);
  const item = ({ reason, message }) =>
    h("li.blocker", h("span", badge("warn", label(reason))), h("p", withCode(message)));
  return panel(
    { title: "What it waits for", count: blockers.length },
    h("ul.items", blockers.map(item)),
    remedy,
  );
}

function storyPanel({ steps, vms, firstSeen }) {
  const item = (step) =>
    h(
      "li",
      { key: step.id },
      h("div.when", at(step.time), muted(`+${duration(step.time - firstSeen)}`)),
      h("span.dot", { class: step.tone }),
      h(
        "div.what",
        h(
          "p",
          h("strong", label(step.step)),
          vms.length > 1 && step.vm && h("span.name", listed([...step.vms])),
          muted(h("code", step.reason), " · ", h("bdi", step.actor)),
        ),
        messageOf(step),
      ),
    );
  return panel(
    { title: "What happened" },
    steps.length
      ? paged("steps", steps, STEPS_PER_PAGE, (shown) => h("ol.story", shown.map(item)))
      : empty("No step has been recorded yet."),
  );
}

function factsPanel({ event, notBefore, firstSeen, steps }) {
  const when = (time) => time !== null && [at(time), " ", muted(fromNow(time))];
  const facts = [
    ["First seen", when(firstSeen)],
    ["Slot expected", event?.expected_at && when(seconds(event.expected_at))],
    ["Last moment", event && when(seconds(event.last_moment))],
    ["NotBefore", event ? when(notBefore) : notBefore !== null && at(notBefore)],
    ["Last step", !event && when(steps.at(-1).time)],
    ["Source", event?.source],
    ["Azure's status", event?.status],
    ["Expected pause", event?.duration_s > 0 && duration(event.duration_s)],
    ["Place in queue", event?.queue_position],
    ["Turn", event?.admission && `No. ${event.admission} in this group`],
    ["Description", event?.description],
  ].filter(([, value]) => value);
  const fact = ([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value));
  return panel({ title: "Details" }, h("dl.facts", facts.map(fact)));
}

function drainBadge({ drain, drain_failed, reported }) {
  if (drain_failed) return badge("bad", "Drain failed");
  if (drain === "none") return muted(reported ? "Not draining" : "Has not reported the event");
  return badge("busy", DRAINS.get(drain) ?? label(drain));
}

function vmsPanel(vms) {
  const state = (vm) => [
    drainBadge(vm),
    vm.forced && badge("bad", "Last-moment drain"),
    vm.holds_slot && badge("plain", "Has a slot"),
    vm.failures > 0 && muted(counted(vm.failures, "failure")),
  ];
  const columns = [
    ["VM", (vm) => h("span.name", vm.name)],
    ["State", (vm) => h("div.notes", state(vm))],
  ];
  const draw = (shown) => table(columns, shown, (vm) => vm.name);
  return panel({ title: "VMs", count: vms.length }, paged("vms", vms, VMS_PER_PAGE, draw));
}
