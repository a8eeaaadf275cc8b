// A group's timeline. The server gives each lane's episodes; this places them on the time axis.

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
import { dragToZoom } from "./window.js";

const PARTS = {
  notice: "Notice",
  wait: "Waiting",
  drain: "Draining",
  drained: "Drained",
  impact: "Impact",
  undrained: "Undrained, or failed",
  recovery: "Recovering",
  ridden_out: "Ridden out",
};
const TIMES_PER_PAGE = 25;
const TICK_STEPS_S = [
  [5, 10, 30],
  [1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  [1, 2, 3, 6, 12].map((count) => count * HOUR),
  [1, 2, 7].map((count) => count * DAY),
].flat();
// In pixels. A phone has each VM's name above its track, and not beside it.
const [PHONE, NAMES, EDGE] = [720, 210, 16];
const TICK_ROOM = 76;
const NOW_CLEARANCE = 46;
const SLIVER = 8;
const GAP = 8;
const CAPTION_FONT = 11;

const ruler = document.createElement("canvas").getContext("2d");

/** The timeline's panel is as wide as the page's content. */
function measure() {
  const main = document.querySelector("main");
  const { paddingLeft, fontFamily } = getComputedStyle(main);
  ruler.font = `${CAPTION_FONT}px ${fontFamily}`;
  const names = innerWidth <= PHONE ? EDGE : NAMES;
  return { names, width: main.clientWidth - 2 * parseFloat(paddingLeft) - names - EDGE - 2 };
}

/** `causes` says, by `vm_id`, why a VM is out now. */
export function timeline(data, causes) {
  const [start, end] = [seconds(data.start), seconds(data.end)];
  const { names, width } = measure();
  const share = (time) => Math.min(1, Math.max(0, (time - start) / (end - start)));
  const x = (time) => width * share(time);
  const scale = { start, end, width, x, at: (time) => `${100 * share(time)}%` };
  const ticks = ticksOf(scale);
  const showsNow = start <= now() && now() <= end;
  const isClear = ({ time }) =>
    !(showsNow && Math.abs(x(time) - x(now())) < NOW_CLEARANCE) &&
    Math.min(x(time) + names, width - x(time) + EDGE) > TICK_ROOM / 3;
  const tick = ({ time, text }) => h("span.tick", { "--at": scale.at(time) }, text);
  return [
    h(
      "div.timeline",
      { key: "timeline", "--names": `${names}px`, "--edge": `${EDGE}px` },
      h(
        "div.axis",
        { "aria-hidden": "true", ...dragToZoom(scale) },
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
    times(data.lanes.flatMap(episodesOf)),
  ];
}

function ticksOf({ start, end, width }) {
  const hasRoom = (step) => (width * step) / (end - start) >= TICK_ROOM;
  const step = TICK_STEPS_S.find(hasRoom) ?? TICK_STEPS_S.at(-1);
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
    const text = time % DAY === 0 ? day : step < MINUTE ? timeOfDay : hourAndMinute;
    ticks.push({ time, text: text(time) });
  }
  return ticks;
}

const episodesOf = ({ episodes, outcomes }) =>
  episodes.map((each) => ({ ...each, outcome: outcomes[each.event_id] }));

function lane(data, cause, scale) {
  const { vm, vm_id, present, episodes_left_out } = data;
  const [tone, state] = !present
    ? ["plain", "Left"]
    : cause
      ? ["warn", label(cause)]
      : ["good", ""];
  const row = (boxes) => h("div.row", boxes.map((box) => episode(box, scale)));
  const leftOut = `${episodes_left_out} earlier events are not drawn. Zoom in to see them.`;
  return h(
    "li.lane",
    { key: vm_id },
    h("div.vm", h("span.dot", { class: tone }), h("span.name", vm), h("span.state", state)),
    h(
      "div.track",
      inRows(episodesOf(data).map((each) => boxOf(each, scale))).map(row),
      episodes_left_out > 0 && h("p.muted", leftOut),
    ),
  );
}

/** The pixels that an episode takes on its row: those of its bar, and those of its caption. */
function boxOf(data, scale) {
  const spans = spansOf(data);
  const start = Math.max(spans[0].start, scale.start);
  const end = Math.min(spans.at(-1).end, scale.end);
  const remarks = remarksOf(data, scale);
  const caption = [data.event_type, ...remarks.map(({ words }) => words)].join(" · ");
  const captionWidth = Math.min(scale.width, Math.ceil(ruler.measureText(caption).width) + 2);
  const barLeft = Math.min(scale.x(start), scale.width - SLIVER);
  const barRight = Math.max(scale.x(end), barLeft + SLIVER);
  const left = Math.min(barLeft, scale.width - captionWidth);
  const right = Math.max(barRight, left + captionWidth);
  return { data, spans, start, end, remarks, left, right, barLeft, barRight };
}

/** No two boxes on a row touch, so a caption is never overprinted and a click never lands on the wrong event. */
function inRows(boxes) {
  const rows = [];
  for (const box of boxes) {
    const row = rows.find((each) => each.at(-1).right + GAP <= box.left);
    if (row) row.push(box);
    else rows.push([box]);
  }
  return rows;
}

function spansOf({ spans, fate }) {
  return spans.map(({ part, start, end }) => ({
    part: part === "impact" && fate === "undrained" ? "undrained" : part,
    start: seconds(start),
    end: seconds(end) ?? Math.max(now(), seconds(start)),
  }));
}

function episode(box, scale) {
  const { data, spans, start, end, remarks, left, right, barLeft, barRight } = box;
  const within = (time) =>
    `${(100 * (Math.min(Math.max(time, start), end) - start)) / (end - start || 1)}%`;
  const part = (span) =>
    h("span.part", { class: span.part, "--at": within(span.start), "--to": within(span.end) });
  const story = describe(data, spans);
  const failure = data.failures.map(seconds).findLast((time) => start <= time && time <= end);
  const isSliver = scale.x(end) - scale.x(start) < SLIVER;
  const whole = h("span.part", { class: gist(data, spans), "--at": "0%", "--to": "100%" });
  const remark = ({ words, tone }) => [" · ", h("span", { class: tone }, words)];
  return [
    (!isSliver || isPending(data)) && deadline(data, end, scale),
    h(
      "a.episode",
      {
        key: data.event_id,
        href: href("event", { id: data.event_id }),
        title: story.join("\n"),
        "aria-label": story.join(". "),
        "--at": `${left}px`,
        "--to": `${right}px`,
      },
      h("span.caption", { key: "caption" }, data.event_type, remarks.map(remark)),
      h(
        "span.bar",
        { key: "bar", "--at": `${barLeft - left}px`, "--to": `${barRight - left}px` },
        isSliver ? whole : spans.filter((span) => span.end >= start && span.start <= end).map(part),
        failure && h("span.failure", { key: "failure", "--at": within(failure) }),
      ),
    ),
  ];
}

/** The one part that stands for an episode too short to show them all. */
function gist({ fate, outcome }, spans) {
  if (outcome?.tone === "bad") return "undrained";
  return fate === "drained" ? "impact" : (fate ?? spans.at(-1).part);
}

function isPending({ fate, spans }) {
  return fate === null && spans.at(-1).end === null;
}

function remarksOf(data, scale) {
  const { forced_at, failures, fate, outcome } = data;
  const troubles = [
    forced_at && "last-moment drain",
    failures.length > 0 && "drain failed",
    fate === "undrained" && "undrained",
  ];
  const remarks = [...troubles.map((words) => words && { words, tone: "bad" }), outcome];
  const [struck, due] = [seconds(data.struck_at), seconds(data.not_before)];
  // Where NotBefore is out of view, words say where it is.
  if (due > scale.end && isPending(data)) remarks.push({ words: `due ${relative(due)}` });
  if (due > scale.end && struck !== null && due > struck && !remarks.some(Boolean))
    remarks.push({ words: `${duration(due - struck)} early` });
  return remarks.filter(Boolean);
}

/** NotBefore, with a line from the bar: the notice that is left, or that approval saved. */
function deadline(data, end, scale) {
  const time = seconds(data.not_before);
  const isBeyond = time > scale.end;
  if (time === null || time < scale.start || (isBeyond && !isPending(data))) return null;
  const kind = isPending(data) ? "pending" : null;
  return [
    time > end && h("span.leader", { class: kind, "--at": scale.at(end), "--to": scale.at(time) }),
    !isBeyond && h("span.not-before", { class: kind, "--at": scale.at(time) }),
  ];
}

function describe(data, spans) {
  const mark = (name, time) => time && `${name} ${moment(seconds(time))}`;
  return [
    `${data.event_type} of ${data.vm}`,
    data.outcome && label(data.outcome.words),
    ...spans.map(
      ({ part, start, end }) => `${part === "undrained" ? "Impact, undrained" : PARTS[part]} from ${moment(start)}, ${duration(end - start)}`,
    ),
    mark("Last-moment drain", data.forced_at),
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
