// Each roll that is under way or has left a VM drained, with pause, resume, cancel and undrain.

import { post } from "../core/api.js";
import { seconds } from "../core/clock.js";
import { h } from "../core/dom.js";
import { counted, label, listed, number } from "../core/format.js";
import { rights } from "../core/session.js";
import { offer } from "./actions.js";
import { changeLink } from "./records.js";
import { badge, eventLink, fromNow, groupLink, muted, paged, panel, withCode } from "./widgets.js";

const ROLLS_PER_PAGE = 5;
const TURNS_SHOWN = 5;
const GIVE_COMMAND =
  "The roll's command is not stored. To go on, give the command again to `forewarn roll resume` in a terminal.";
const TONES = { running: "busy", paused: "warn", halted: "bad", done: "good" };

const failedOf = (roll) => roll.turns.filter((turn) => turn.state === "failed");
const toRetry = (roll) => failedOf(roll).filter((turn) => !turn.is_returned);
const canResume = (roll) =>
  ["paused", "halted"].includes(roll.state) || (roll.state === "done" && toRetry(roll).length > 0);

export function rollsPanel(groups, { showGroup }) {
  const rolls = groups.map((group) => group?.roll).filter(Boolean);
  if (!rolls.length) return null;
  const draw = (shown) => h("ul.items", shown.map((roll) => item(roll, showGroup)));
  return panel(
    { title: "Rolls", count: rolls.length },
    paged("rolls", rolls, ROLLS_PER_PAGE, draw),
  );
}

function item(roll, showGroup) {
  const rank = (turn) => (turn.state === "failed" ? 0 : turn.state === "called" ? 2 : 1);
  const turns = roll.turns.toSorted((a, b) => rank(a) - rank(b));
  const hidden = turns.length - TURNS_SHOWN;
  return h(
    "li",
    { key: roll.group },
    h(
      "div.with-action",
      h(
        "div.notes",
        showGroup && groupLink(roll.group),
        badge(TONES[roll.state] ?? "plain", label(roll.state)),
        progress(roll),
      ),
      h("div.actions", buttons(roll)),
    ),
    h("p", roll.task ? ["Task ", h("code", roll.task)] : "A command", ": ", changeLink(roll.reason, roll.started_at)),
    h("p.muted", h("bdi", roll.actor), " · began ", fromNow(seconds(roll.started_at))),
    ["paused", "queued"].includes(roll.state) && h("p", roll.note),
    roll.needs_command && canResume(roll) && h("p.muted", { key: "command" }, withCode(GIVE_COMMAND)),
    turns.slice(0, TURNS_SHOWN).map((turn) => turnLine(roll, turn)),
    hidden > 0 && h("p.muted", `and ${number(hidden)} more`),
  );
}

function progress({ done, failed, skipped, total }) {
  const rest = [failed && `, ${number(failed)} failed`, skipped && `, ${number(skipped)} skipped`];
  const cell = h("span", { "--filled": `${(100 * done) / total}%` });
  return h(
    "span.budget",
    h("span.meter", { "aria-hidden": "true" }, cell),
    `${number(done)} of ${number(total)} done${rest.filter(Boolean).join("")}`,
  );
}

function turnLine(roll, turn) {
  const called = turn.is_out ? "draining" : "waiting";
  const isKeptOut = turn.state === "failed" && turn.is_out && !turn.is_returned;
  const state = turn.state === "called" ? called : turn.state;
  return h(
    "div.with-action",
    { key: turn.vm_id },
    h(
      "p",
      turn.event_id ? eventLink(turn.event_id, turn.vm) : h("span.name", turn.vm),
      ` ${state}${isKeptOut ? ", and is still drained" : turn.is_returned ? ", and was undrained" : ""}. `,
      state !== "draining" && muted(withCode(turn.note)),
    ),
    isKeptOut && undrainButton(roll.group, turn),
  );
}

function undrainButton(group, { vm, vm_id }) {
  if (!rights().mayUndrain(group, vm)) return null;
  return offer("button.small", "Undrain…", `Undrain ${vm}`, () => ({
    title: `Undrain ${vm}?`,
    verb: () => "Undrain",
    body: () => [
      h("p", `${vm} recovers, and serves again once its checks pass.`),
      h("p", "Its work failed, and may be half done. This roll does not try it again."),
    ],
    act: async () => {
      await post("undrain", { group, vm: vm_id });
      return h("p", `${vm} starts to recover at its next call.`);
    },
  }));
}

function buttons(roll) {
  if (!rights().maySteer(roll)) return null;
  const failed = toRetry(roll).map((turn) => turn.vm);
  const isOpen = !["cancelled", "done"].includes(roll.state);
  const retry = `The work runs again on ${counted(failed.length, "failed VM")}: ${listed(failed)}.`;
  const ends = "No more work begins, and work that has begun goes on to its end.";
  return [
    ["running", "queued"].includes(roll.state) && action(roll, "Pause", ends),
    canResume(roll) && !roll.needs_command && action(roll, "Resume", failed.length ? retry : "VMs take their turns again."),
    isOpen && action(roll, "Cancel", `${ends} A failed VM stays drained. This cannot be undone.`),
  ];
}

function action(roll, word, consequence) {
  const subject = `the roll of ${roll.group}`;
  return offer("button.small", `${word}…`, `${word} ${subject}`, () => ({
    title: `${word} ${subject}?`,
    verb: () => `${word} the roll`,
    body: () => [h("p", consequence), h("p", "This also applies to any group queued behind this one.")],
    act: async () => {
      const rolls = await post(`rolls/${word.toLowerCase()}`, { group: roll.group, id: roll.id });
      return rolls.map((each) => h("p", `The roll of ${each.group} is ${each.state}.`));
    },
  }));
}
