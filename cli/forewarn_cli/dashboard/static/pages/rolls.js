// The rolls of a period and, for one change, what became of every VM.

import { iso, seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { DAY, counted, day, label, number } from "../core/format.js";
import { periodOf, periodPicker } from "../parts/period.js";
import { changeLink } from "../parts/records.js";
import {
  at,
  badge,
  empty,
  filterBox,
  groupLink,
  heading,
  muted,
  paged,
  panel,
  pending,
  table,
  withCode,
} from "../parts/widgets.js";

const EVERY_S = 15;
const PER_PAGE = 50;
// How long before the chosen roll another with the same reason is looked for.
const CHANGE_SPAN_S = 30 * DAY;
const OUTCOMES = ["done", "failed", "skipped", "not_reached", "left", "joined_later"];
const TONES = { done: "good", failed: "bad", skipped: "warn", not_reached: "warn" };

const time = (moment) => at(seconds(moment));
const names = (people) => people.map((name) => h("div", h("bdi", name)));

const ROLL_COLUMNS = [
  ["Began", (roll) => muted(time(roll.time)), "tight"],
  ["Reason", (roll) => roll.reason && changeLink(roll.reason, roll.time), "subject"],
  ["Group", (roll) => groupLink(roll.group), "subject quiet"],
  ["State", (roll) => badge(toneOf(roll), label(roll.outcome)), "tight"],
  ["VMs", (roll) => tally((outcome) => roll[outcome].length), "prose"],
  ["By", (roll) => h("span.name.muted", roll.actor), "subject"],
];
const VM_COLUMNS = [
  ["VM", (vm) => h("span.name", vm.vm), "subject"],
  ["Group", (vm) => groupLink(vm.group), "subject quiet"],
  ["Outcome", outcomeBadge, "tight"],
  ["Rebooted", (vm) => (vm.rebooted ? "Yes" : "No"), "tight"],
  ["What happened", story, "prose"],
  ["Started by", (vm) => names(vm.started_by), "subject"],
  ["Who intervened", (vm) => names([...new Set(vm.stepped_in.map((deed) => deed.actor))]), "subject"],
];
const DEED_COLUMNS = [
  ["Time", (deed) => muted(time(deed.time)), "tight"],
  ["Who and why", (deed) => withCode(deed.message), "prose"],
];
const PACKAGE_COLUMNS = [
  ["VM", (row) => h("span.name", row.vm), "subject"],
  ["Package", (row) => h("span.name", row.name), "subject"],
  ["Old", (row) => row.old || muted("none"), "prose"],
  ["New", (row) => row.new || muted("none"), "prose"],
];

export const title = ({ change }) => change ?? "Rolls";

const sinceOf = ({ began }) => Math.max(0, (seconds(began) || 0) - CHANGE_SPAN_S);

export function sources(params) {
  const { change, group } = params;
  const source = change
    ? { route: "evidence", query: { change, since: iso(sinceOf(params)) } }
    : { route: "rolls", query: { group }, period: periodOf(params) };
  return { found: { ...source, everyS: EVERY_S } };
}

export function view({ found }, params) {
  if (params.change) {
    const since = params.began ? ` since ${day(sinceOf(params))}` : "";
    const detail = `Every VM in the rolls with this reason${since}. Times are in UTC.`;
    const isRead = found.data?.change === params.change;
    return [heading(h("bdi", params.change), detail), isRead ? evidence(found.data) : pending(found)];
  }
  return [
    heading("Rolls", "Choose a reason to see what became of every VM. Times are in UTC."),
    h(
      "div.filters",
      { role: "search" },
      filterBox("group", "Group", "page", "Group or glob"),
      periodPicker(params),
    ),
    Array.isArray(found.data) ? rollsOf(found.data.toReversed()) : pending(found),
  ];
}

function rollsOf(rolls) {
  if (!rolls.length) return empty("No roll ran in this period.", "Try a longer period.");
  return listing("Rolls", "page", ROLL_COLUMNS, rolls);
}

function evidence({ rolls, vms, stepped_in: deeds }) {
  const packages = vms.flatMap(({ vm, packages }) => packages.map((each) => ({ vm, ...each })));
  // What needs a second look comes first.
  const ordered = vms.toSorted((a, b) => (a.outcome === "done") - (b.outcome === "done"));
  return [
    rollsOf(rolls),
    listing("VMs", "vms", VM_COLUMNS, ordered),
    deeds.length > 0 && listing("Interventions", "deeds", DEED_COLUMNS, deeds),
    packages.length > 0 && listing("Packages", "packages", PACKAGE_COLUMNS, packages),
  ];
}

function listing(name, param, columns, rows) {
  const draw = (shown) => table(columns, shown, (row) => shown.indexOf(row));
  return panel({ title: name, count: rows.length }, paged(param, rows, PER_PAGE, draw));
}

function toneOf(roll) {
  if (roll.failed.length) return "bad";
  if (roll.outcome === "running") return "busy";
  return roll.outcome === "done" && !roll.skipped.length ? "good" : "warn";
}

function outcomeBadge({ outcome, attempts }) {
  if (attempts.at(-1)?.outcome === "under_way") return badge("busy", "Under way");
  return badge(TONES[outcome] ?? "plain", label(outcome));
}

function tally(count) {
  const inWords = (outcome) => `${number(count(outcome))} ${outcome.replace("_", " ")}`;
  return OUTCOMES.filter(count).map(inWords).join(", ");
}

function story({ attempts, why, last_line: lastLine, packages }) {
  const isExplained = attempts.some((attempt) => attempt.problem === why);
  return [
    attempts.map(attemptLine),
    !isExplained && why && h("div", withCode(why)),
    lastLine && h("div", muted("Last line: "), h("bdi", lastLine)),
    packages.length > 0 && h("div", muted(`${counted(packages.length, "package")} changed.`)),
  ];
}

function attemptLine({ started_at: start, ended_at: end, outcome, problem }, index) {
  const times = [start && time(start), start && end && " to ", end && time(end)].filter(Boolean);
  const lead = muted(`Attempt ${index + 1}, `, ...times, ": ");
  return h("div", lead, `${outcome.replace("_", " ")}. `, withCode(problem));
}
