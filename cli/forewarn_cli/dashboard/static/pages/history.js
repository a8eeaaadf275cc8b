// Searching history, newest first.

import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { counted, label } from "../core/format.js";
import { hrefWith, setParams } from "../core/route.js";
import { choices } from "../core/session.js";
import { periodOf, periodPicker } from "../parts/period.js";
import { messageOf } from "../parts/records.js";
import {
  at,
  badge,
  choiceBox,
  empty,
  eventLink,
  filterBox,
  groupLink,
  heading,
  muted,
  pending,
  table,
} from "../parts/widgets.js";

const HISTORY_EVERY_S = 15;
// The group of these may be a glob, which has no page.
const HOLD_STEPS = ["held", "released"];

const COLUMNS = [
  ["Time", (record) => muted(at(seconds(record.time))), "tight"],
  ["Step", (record) => badge(record.tone, label(record.step)), "tight"],
  ["Group", groupOf, "subject quiet"],
  ["VM", (record) => record.vm && h("span.name", record.vm), "subject"],
  ["Event", (record) => record.event_id && eventLink(record.event_id, record.event_type), "tight"],
  ["What happened", messageOf, "prose"],
  ["By", (record) => h("span.name.muted", record.actor), "subject"],
];

export const title = () => "History";

export function sources(params) {
  const { text, group, vm, type, step, before } = params;
  const query = { text, group, vm, type, step, before };
  return { found: { route: "history", query, period: periodOf(params), everyS: HISTORY_EVERY_S } };
}

export function view({ found }, params) {
  const choice = (param, name, any, known) => {
    // The box must show whatever the address asks for, known or not.
    const values = new Set([...known, params[param]].filter(Boolean));
    const offered = [["", any], ...[...values].map((value) => [value, label(value)])];
    const choose = (value) => setParams({ [param]: value, before: null });
    return choiceBox(name, params[param] ?? "", offered, choose);
  };
  return [
    heading("History", "Every step and decision, newest first. Times are in UTC."),
    h(
      "div.filters",
      { role: "search" },
      filterBox("text", "Search", "before", "Search messages, names and ids"),
      filterBox("group", "Group", "before", "Group or glob"),
      filterBox("vm", "VM", "before", "VM or glob"),
      choice("type", "Event type", "Any event", choices().types),
      choice("step", "Step", "Any step", choices().steps),
      periodPicker(params),
    ),
    h(
      "section.panel",
      { "aria-label": "Records" },
      found.data ? results(found.data, params) : pending(found),
    ),
  ];
}

function groupOf({ group, step }) {
  return group && (HOLD_STEPS.includes(step) ? h("span.name", group) : groupLink(group));
}

function results({ records, older }, params) {
  if (!records.length) {
    const hint =
      "Try a longer period. A group or VM must match whole, or as a glob such as `web*`.";
    return empty("No record matches.", hint);
  }
  const turn = (text, before) =>
    h("a.button.small", { key: text, href: hrefWith({ before }) }, text);
  return [
    table(COLUMNS, records, (record) => record.id),
    h(
      "footer.pager",
      muted(counted(records.length, "record")),
      params.before && turn("Newest", null),
      older && turn("Older", older),
    ),
  ];
}
