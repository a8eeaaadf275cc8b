// How well a period went, and what it cost.

import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { DAY, counted, day, hourAndMinute, number, percent } from "../core/format.js";
import { periodOf, periodPicker } from "../parts/period.js";
import {
  at,
  empty,
  eventLink,
  filterBox,
  groupLink,
  heading,
  inWords,
  muted,
  paged,
  panel,
  pending,
  stats,
  table,
} from "../parts/widgets.js";

const SUMMARY_EVERY_S = 60;
const GROUPS_PER_PAGE = 10;

const minutes = (value) => number(value, value < 100 ? 1 : 0);
const dayAndTime = (time) => `${day(time)} ${hourAndMinute(time)}`;

const lowest = ({ lowest: low }) => (low ? percent(low.available, low.members) : "unknown");

function pastLimit({ minutes_past_limit: past, minutes_unknown }) {
  if (past === null) return "unknown";
  const text = `${minutes_unknown ? "≥ " : ""}${past > 0 && past < 0.05 ? "<0.1" : minutes(past)}`;
  return h("span", { class: past > 0 && "bad" }, text);
}

const SERVICE_COLUMNS = [
  ["Lowest availability", (tally) => lowest(tally.service), "figure even"],
  ["Minutes past a limit", (tally) => pastLimit(tally.service), "figure even"],
];

export const title = () => "Summary";

export function sources(params) {
  const query = { group: params.group };
  return { period: { route: "summary", query, period: periodOf(params), everyS: SUMMARY_EVERY_S } };
}

export function view({ period }, params) {
  const { data } = period;
  const edges = data && [data.since, data.until].map(seconds).map(dayAndTime);
  return [
    heading(
      "Summary",
      edges ? `${edges.join(" to ")} UTC` : "How well a period went, and what it cost.",
      filterBox("group", "Group", "groups", "Group or glob"),
      periodPicker(params),
    ),
    data ? report(data) : pending(period),
  ];
}

function report(summary) {
  if (!summary.groups_touched) {
    const hint = "History shows no drain, no interruption and no VM out. Try a longer period.";
    return [h("section.panel", empty("A quiet period.", hint)), caveat(summary.total.service)];
  }
  const left = summary.groups_touched - summary.groups.length;
  const byGroup = (shown) => tallies("Group", groupLink, shown, SERVICE_COLUMNS);
  return [
    figures(summary),
    caveat(summary.total.service),
    h("div.columns.even", { key: "charts" }, interruptionsChart(summary), minutesChart(summary)),
    panel(
      { title: "By group", count: summary.groups_touched },
      paged("groups", summary.groups, GROUPS_PER_PAGE, byGroup),
      left > 0 &&
        h("p.note", `The worst come first. Filter by name for the other ${number(left)}.`),
    ),
    panel(
      { title: "By event type" },
      tallies("Type", (name) => h("span.name", name), summary.types),
    ),
    summary.misses.length > 0 && missesPanel(summary),
  ];
}

function caveat({ lowest: low, minutes_unknown }) {
  if (low && !minutes_unknown) return null;
  return h(
    "p.detail",
    { key: "caveat" },
    `Availability is unknown for ${low ? "part of " : ""}this period: `,
    "it was recorded by 0.1.0, is no longer in history, or the control plane was down or out of reach.",
  );
}

function figures({ total, vms_still_out }) {
  const [all, { service }, low] = [total.interruptions, total, total.service.lowest];
  const where = low?.available < low?.members && [
    `${number(low.available)} of ${number(low.members)} in `,
    groupLink(low.group),
    ` at ${dayAndTime(seconds(low.time))}`,
  ];
  return stats(
    ["Lowest availability", lowest(service), where],
    ["Past a limit", pastLimit(service), low && "minutes"],
    all
      ? [
          "Found drained",
          percent(total.drained, all),
          `${number(total.drained)} of ${counted(all, "interruption")}`,
        ]
      : ["Found drained", "–", "no interruptions"],
    [
      "Out of service",
      minutes(total.vm_minutes_out),
      `VM-minutes${vms_still_out ? `, ${number(vms_still_out)} still out` : ""}`,
    ],
    ["Freezes ridden out", number(total.ridden_out)],
    ["Last-moment drains", number(total.forced_drains)],
    ["Failed drains", number(total.failed_drains)],
  );
}

function interruptionsChart(summary) {
  const key = (kind, text) => h("span.key", h("span.dot", { class: kind }), text);
  return panel(
    { title: "Interruptions", tools: [key("busy", "Drained"), key("bad", "Undrained")] },
    chart(
      summary,
      (bucket) => ({ busy: bucket.drained, bad: bucket.undrained }),
      (bucket) => `${number(bucket.drained)} drained, ${number(bucket.undrained)} undrained`,
    ),
  );
}

function minutesChart(summary) {
  return panel(
    { title: "VM-minutes out of service" },
    chart(
      summary,
      (bucket) => ({ impact: bucket.vm_minutes_out }),
      (bucket) => `${minutes(bucket.vm_minutes_out)} VM-minutes`,
    ),
  );
}

/** Stacked columns. `valuesOf` gives a bucket's values by tone. */
function chart({ buckets, bucket_s }, valuesOf, describe) {
  const when = (bucket) => (bucket_s < DAY ? dayAndTime : day)(seconds(bucket.start));
  const height = (bucket) => Object.values(valuesOf(bucket)).reduce((a, b) => a + b);
  const tallest = buckets.reduce((a, b) => (height(b) > height(a) ? b : a));
  const top = Math.max(1, Math.ceil(height(tallest)));
  const column = (bucket) =>
    h(
      "div",
      { title: `${when(bucket)}: ${describe(bucket)}` },
      Object.entries(valuesOf(bucket))
        .filter(([, value]) => value > 0)
        .map(([tone, value]) => h("span", { class: tone, "--height": `${(100 * value) / top}%` })),
    );
  const middle = buckets[Math.floor(buckets.length / 2)];
  const drawing = h(
    "div.chart",
    { role: "img", "aria-label": `The peak was at ${when(tallest)}: ${describe(tallest)}.` },
    h("div.scale", h("span", number(top)), h("span", "0")),
    h("div.bars", buckets.map(column)),
    h(
      "div.dates",
      [buckets[0], middle, buckets.at(-1)].map((bucket) => h("span", when(bucket))),
    ),
  );
  const columns = [
    ["From", when, "tight"],
    ["Figures", describe, "prose"],
  ];
  const busy = buckets.filter((bucket) => height(bucket) > 0);
  return [drawing, inWords("Figures", table(columns, busy, when))];
}

function tallies(subject, draw, rows, more = []) {
  const count = (field, tone) => (tally) =>
    tally[field] ? h("span", { class: tone }, number(tally[field])) : muted("0");
  const share = (tally) =>
    tally.interruptions ? percent(tally.drained, tally.interruptions) : muted("–");
  const columns = [
    [subject, (tally) => draw(tally.name), "prose"],
    ...more,
    ["Found drained", share, "figure even"],
    ["Drained", count("drained"), "figure even"],
    ["Undrained", count("undrained", "bad"), "figure even"],
    ["Ridden out", count("ridden_out"), "figure even"],
    ["Last-moment drains", count("forced_drains"), "figure even"],
    ["Failed drains", count("failed_drains"), "figure even"],
    ["VM-minutes out", (tally) => minutes(tally.vm_minutes_out), "figure even"],
  ];
  return table(columns, rows, (tally) => tally.name);
}

function missesPanel({ misses, total }) {
  const columns = [
    ["Time", (miss) => muted(at(seconds(miss.time))), "tight"],
    ["Event", (miss) => eventLink(miss.event_id, `${miss.event_type} of ${miss.vm}`), "subject"],
    ["Group", (miss) => groupLink(miss.group), "prose quiet"],
  ];
  return panel(
    { title: "Interrupted without a drain", count: total.undrained },
    table(columns, misses, (miss) => `${miss.event_id}|${miss.vm}`),
    total.undrained > misses.length && h("p.note", `These are the latest ${misses.length}.`),
  );
}
