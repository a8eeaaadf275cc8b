// Hold, release and approve. Each is offered only to someone who may do it, and is confirmed first.

import { get, post } from "../core/api.js";
import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { DAY, HOUR, counted, listed, moment } from "../core/format.js";
import { limits, rights } from "../core/session.js";
import { ask } from "./dialog.js";
import { banner, options, withCode } from "./widgets.js";

const HOLD_LENGTHS = [
  [HOUR, "1 hour"],
  [2 * HOUR, "2 hours"],
  [8 * HOUR, "8 hours"],
  [DAY, "1 day"],
  [3 * DAY, "3 days"],
  [7 * DAY, "7 days"],
  [30 * DAY, "30 days"],
];

export const MATCHES_NO_GROUP =
  "It matches no group, so it holds nothing now. A name or glob must match a group's whole name.";

const holdLengths = () => HOLD_LENGTHS.filter(([length]) => length <= limits().hold_s);
const vmsOf = (event) => listed(event.vms.map((vm) => vm.name));
const whyField = () =>
  field("Reason, for history", h("input", { name: "reason", maxlength: limits().reason_chars }));

function described({ match, strict, actor, until, reason }) {
  const ends = `${moment(seconds(until))} UTC`;
  return `the ${strict ? "strict " : ""}hold on ${match}, placed by ${actor} until ${ends}: ${reason}`;
}

export function holdButton(group = "") {
  const may = rights();
  if (!(group ? may.operates(group) : may.isOperator || may.isTeam)) return null;
  return offer("button", "Hold…", null, () => ({
    title: "Hold early maintenance",
    verb: () => "Hold",
    body: () => [
      h(
        "p",
        "Platform events wait while the hold is on, but Azure still starts each when it is due. ",
        "If that would break a limit, the hold gives way: VMs take their turns early, and an alert opens.",
      ),
      field(
        may.isOperator ? "Group, or a glob such as prod/*" : "One of your groups, or * for all of them",
        textBox("group", group, limits().filter_chars, !group),
      ),
      field("For", h("select", { name: "for_s", value: 2 * HOUR }, options(holdLengths()))),
      field("Reason", textBox("reason", "", limits().reason_chars, Boolean(group))),
      option("strict", "Strict. ", "Never give way, even if waiting will break a limit."),
    ],
    warn: async (form) => {
      const { replaced } = await get("holds", { group: form.group });
      return replaced.map((each) => `This replaces ${described(each)}`);
    },
    act: async (form) => {
      const request = { ...form, for_s: Number(form.for_s), strict: "strict" in form };
      return holdOutcome(await post("hold", request));
    },
  }));
}

function holdOutcome({ hold, groups, unstoppable }) {
  const events = unstoppable.map((event) => `${event.type} of ${vmsOf(event)}`);
  return [
    h("p", `Held ${hold.match} until ${moment(seconds(hold.until))} UTC.`),
    h("p", hold.strict ? "The hold never gives way." : "The hold gives way if waiting would break a limit."),
    groups.length
      ? h("p", `It covers ${counted(groups.length, "group")}: ${listed(groups)}.`)
      : banner("warn", MATCHES_NO_GROUP),
    events.length > 0 && banner("warn", `The hold cannot stop: ${listed(events, 5)}.`),
  ];
}

export function releaseButton(hold) {
  if (!rights().mayRelease(hold)) return null;
  let remaining = [];
  return offer("button.small", "Release…", `Release ${hold.match}`, () => ({
    title: `Release ${hold.match}?`,
    verb: () => "Release",
    body: () => [
      h("p", `${hold.actor} placed this hold:`),
      h("blockquote", hold.reason),
      h("p", "Events that wait for this hold may drain and be approved at once."),
      whyField(),
    ],
    // A glob also lifts the holds that it covers, and this one may have been replaced since.
    warn: async () => {
      const touched = await get("holds", { group: hold.match });
      remaining = touched.remaining;
      const unseen = touched.lifted.filter((each) => each.match !== hold.match || each.at !== hold.at);
      return unseen.map((each) => `This lifts ${described(each)}`);
    },
    act: async ({ reason }) => {
      const lifted = await post("release", { group: hold.match, reason });
      const names = lifted.map((each) => each.match);
      return [
        h("p", `Lifted the hold on ${listed(names, 10)}.`),
        remaining.map((each) => banner("warn", `Still on: ${described(each)}`)),
      ];
    },
  }));
}

const subjectOf = (event) => `the ${event.type} of ${vmsOf(event)}`;
// Over all contexts, an event carries its own `context` and `me`.
const mayForce = (event) =>
  event.approvable && event.type !== "Maintenance" && rights(event.me).mayForce(event);

export function approveButton(event, selector) {
  if (!event.approvable || !rights(event.me).operates(event.group)) return null;
  return offer(selector, "Approve…", `Approve ${subjectOf(event)}`, () => approval(event, false));
}

export function forceButton(event) {
  const question = () => approval(event, true);
  return mayForce(event) && offer("button.small", "Force…", `Force ${subjectOf(event)}`, question);
}

function approval(event, force) {
  const consent = `This gives your consent to bring the event forward in ${event.group}.`;
  const offersForce = mayForce(event);
  const meaning = "Approve at once, even if the VMs have not drained, and ignore the budget and holds.";
  return {
    title: `Approve ${subjectOf(event)}?`,
    context: event.context,
    filled: { force },
    verb: (form) => (form.force ? "Force" : "Approve"),
    body: (form) => [
      event.leaves_none_serving &&
        banner("bad", h("strong", "The whole group goes down. "), `No other VM of ${event.group} is serving.`),
      form.force
        ? banner("bad", forceWarning(event))
        : h("p", { key: "consent" }, consent, " It still waits for a slot and for its drain."),
      whyField(),
      offersForce && option("force", "Force. ", meaning, force),
      event.type !== "Maintenance" && h("p", "Once Azure has been told, an approval cannot be taken back."),
    ],
    act: async (form) => {
      const terms = { type: event.type, vms: event.vms.map((vm) => vm.name) };
      const request = { event: event.id, force: Boolean(form.force), reason: form.reason, terms };
      return h("p", withCode((await post("approve", request, event.context)).message));
    },
  };
}

function forceWarning({ type, group, vms }) {
  const names = (test) => vms.filter(test).map((vm) => vm.name);
  const [undrained, failed] = [names((vm) => vm.drain !== "done"), names((vm) => vm.drain_failed)];
  return [
    `Azure may start the ${type} at once, whatever else is out in ${group}. `,
    undrained.length
      ? h("strong", `${listed(undrained, 10)} will be interrupted without a drain.`)
      : "Its VMs have drained.",
    failed.length > 0 && ` The drain has failed on ${listed(failed, 10)}.`,
  ];
}

export function offer(selector, text, name, question) {
  const props = { "aria-label": name, "aria-haspopup": "dialog", onclick: () => ask(question()) };
  return h(selector, props, text);
}

function field(name, control) {
  return h("label.field", name, control);
}

function option(name, lead, text, checked = false) {
  const box = h("input", { type: "checkbox", name, checked });
  return h("label.force", box, h("span", h("strong", lead), text));
}

function textBox(name, value, maxlength, autofocus) {
  return h("input", { name, value, maxlength, autofocus, required: true, pattern: ".*\\S.*" });
}
