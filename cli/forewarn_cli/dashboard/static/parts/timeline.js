// A group's timeline. The server lays out lanes and spans; this places them on the time axis.

import { now, seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import {
  DAY,
  HOUR,
  MINUTE,
  day,
  duration,
  hourAndMinute,
  label,
  moment,
  relative,
  timeOfDay,
} from "../core/format.js";
import { href } from "../core/route.js";
import { eventLink, inWords, paged, table } from "./widgets.js";

const PARTS = {
  notice: "Notice",
  wait: "Waiting",
  drain: "Draining",
  drained: "Drained",
  impact: "Impact",
  undrained: "Impact, undrained",
  recovery: "Recovering",
  ridden_out: "Ridden out",
};
const TIMES_PER_PAGE = 25;
const MAX_TICKS = 12;
const TICK_STEPS_S = [
  [5, 10, 30],
  [1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  [1, 2, 3, 6, 12].map((count) => count * HOUR),
  [1, 2, 7].map((count) => count * DAY),
].flat();
// Shares of the track's width.
const SLIVER = 0.008;
const CAPTION_ROOM = 0.08;
const REMARK_ROOM = 0.2;
const TICK_CLEARANCE = 0.045;
const NARROW_TICK_CLEARANCE = 0.14;

/** `causes` says, by `vm_id`, why a VM is unavailable now. */
export function timeline(data, causes) {
  const [start, end] = [seconds(data.start), seconds(data.end)];
  const share = (time) => (time - start) / (end - start);
  const scale = {
    start,
    end,
    share,
    at: (time) => `${100 * Math.min(1, Math.max(0, share(time)))}%`,
  };
  const ticks = ticksOf(scale);
  const showsNow = now() <= end;
  const isClear = ({ time }) =>
    Math.abs(share(time) - share(now())) > TICK_CLEARANCE && share(time) < 1 - TICK_CLEARANCE / 4;
  const isNearNow = (time) => Math.abs(share(time) - share(now())) < NARROW_TICK_CLEARANCE;
  const tick = ({ time, text }) =>
    h("span.tick", { class: isNearNow(time) && "near-now", "--at": scale.at(time) }, text);
  return [
    h(
      "div.timeline",
      h(
        "div.axis",
        { "aria-hidden": "true" },
        ticks.filter(isClear).map(tick),
        showsNow && h("span.now", { key: "now", "--at": scale.at(now()) }, "Now"),
      ),
      h(
        "div.grid",
        ticks.map(({ time }) => h("span", { "--at": scale.at(time) })),
        showsNow && h("span.future", { key: "future", "--at": scale.at(now()) }),
      ),
      h(
        "ul",
        data.lanes.map((each) => lane(each, causes.get(each.vm_id), scale)),
      ),
    ),
    legend(),
    times(data.lanes.flatMap((each) => each.rows.flat())),
  ];
}

function ticksOf({ start, end }) {
  const step =
    TICK_STEPS_S.find((each) => (end - start) / each <= MAX_TICKS) ?? TICK_STEPS_S.at(-1);
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
    const text = time % DAY === 0 ? day : step < MINUTE ? timeOfDay : hourAndMinute;
    ticks.push({ time, text: text(time) });
  }
  return ticks;
}

function lane({ vm, vm_id, present, rows, episodes_left_out }, cause, scale) {
  const [tone, state] = !present
    ? ["plain", "Left"]
    : cause
      ? ["warn", label(cause)]
      : ["good", ""];
  const row = (episodes) =>
    h(
      "div.row",
      episodes.map((each, index) => episode(each, episodes[index + 1], scale)),
    );
  return h(
    "li.lane",
    { key: vm_id },
    h(
      "div.vm",
      h("span.dot", { class: tone }),
      h("span.name", vm),
      h("span.state", state),
    ),
    h(
      "div.track",
      rows.map(row),
      episodes_left_out > 0 && h("p.muted", `${episodes_left_out} earlier events are not drawn.`),
    ),
  );
}

function spansOf({ spans, fate }) {
  return spans.map(({ part, start, end }) => ({
    part: part === "impact" && fate === "undrained" ? "undrained" : part,
    start: seconds(start),
    end: seconds(end) ?? Math.max(now(), seconds(start)),
  }));
}

function episode(data, next, scale) {
  const spans = spansOf(data);
  const [start, end] = [
    Math.max(spans[0].start, scale.start),
    Math.min(spans.at(-1).end, scale.end),
  ];
  const within = (time) =>
    `${(100 * (Math.min(Math.max(time, start), end) - start)) / (end - start || 1)}%`;
  const bar = (span) =>
    h("span.part", { class: span.part, "--at": within(span.start), "--to": within(span.end) });
  const room = (next ? scale.share(seconds(next.spans[0].start)) : 1) - scale.share(start);
  const story = describe(data, spans);
  const failures = data.failures.map(seconds).filter((time) => time >= start);
  const isSliver = scale.share(end) - scale.share(start) < SLIVER;
  const whole = h("span.part", { class: gist(data, spans), "--at": "0%", "--to": "100%" });
  return [
    (!isSliver || isPending(data)) && deadline(data, end, scale),
    h(
      "a.episode",
      {
        key: data.event_id,
        href: href("event", { id: data.event_id }),
        title: story.join("\n"),
        "aria-label": story.join(". "),
        "--at": scale.at(start),
        "--to": scale.at(end),
      },
      room > CAPTION_ROOM &&
        h(
          "span.caption",
          { key: "caption" },
          data.event_type,
          room > REMARK_ROOM && remark(data, scale),
        ),
      isSliver ? whole : spans.filter((span) => span.end >= start).map(bar),
      failures.length > 0 && h("span.failure", { key: "failure", "--at": within(failures.at(-1)) }),
    ),
  ];
}

/** The one part that stands for an episode too short to show them all. */
function gist({ fate }, spans) {
  return fate === "drained" ? "impact" : (fate ?? spans.at(-1).part);
}

function isPending({ fate, spans }) {
  return fate === null && spans.at(-1).end === null;
}

function remark({ forced_at, failures, fate, struck_at, not_before }, scale) {
  const remarks = [
    forced_at && "forced",
    failures.length > 0 && "drain failed",
    fate === "undrained" && "undrained",
  ].filter(Boolean);
  if (remarks.length) return h("span.bad", ` · ${remarks.join(", ")}`);
  // Where NotBefore is out of view, words say how far ahead of it the event came.
  const isEarly = struck_at !== null && seconds(not_before) > scale.end;
  return isEarly && ` · ${duration(seconds(not_before) - seconds(struck_at))} early`;
}

/** NotBefore, with a leader from the bar: the notice that is left, or that approval saved. */
function deadline(data, end, scale) {
  const time = seconds(data.not_before);
  const isBeyond = time > scale.end;
  if (time === null || time < scale.start || (isBeyond && !isPending(data))) return null;
  const kind = isPending(data) ? "pending" : null;
  return [
    time > end && h("span.leader", { class: kind, "--at": scale.at(end), "--to": scale.at(time) }),
    isBeyond
      ? h("span.beyond", `${relative(time)} →`)
      : h("span.not-before", { class: kind, "--at": scale.at(time) }),
  ];
}

function describe(data, spans) {
  const mark = (name, time) => time && `${name} ${moment(seconds(time))}`;
  return [
    `${data.event_type} of ${data.vm}`,
    ...spans.map(
      ({ part, start, end }) => `${PARTS[part]} from ${moment(start)}, ${duration(end - start)}`,
    ),
    mark("Drain forced", data.forced_at),
    mark("Drain failed", data.failures.at(-1)),
    mark("Approved", data.approved_at),
    mark("NotBefore", data.not_before),
  ].filter(Boolean);
}

function times(episodes) {
  const told = (data) => describe(data, spansOf(data));
  const columns = [
    ["Event", (data) => eventLink(data.event_id, told(data)[0]), "subject"],
    ["Times, in UTC", (data) => told(data).slice(1).join(" · "), "prose"],
  ];
  const draw = (shown) => table(columns, shown, (data) => `${data.vm_id}|${data.event_id}`);
  return episodes.length > 0 && inWords("Times", paged("times", episodes, TIMES_PER_PAGE, draw));
}

function legend() {
  const item = (swatch, text) => h("li", h("span.swatch", swatch), text);
  return h(
    "ul.legend",
    { "aria-label": "Legend" },
    Object.entries(PARTS).map(([part, text]) => item(h("span.part", { class: part }), text)),
    item(h("span.not-before.pending"), "NotBefore"),
  );
}
