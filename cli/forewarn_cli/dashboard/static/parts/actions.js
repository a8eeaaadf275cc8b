// Hold, release and approve. Each is offered to an Operator only, and is confirmed first.

import { post } from "../core/api.js";
import { seconds } from "../core/clock.js";
import { h, patch } from "../core/dom.js";
import { DAY, HOUR, counted, listed, moment } from "../core/format.js";
import { isOperator, limits } from "../core/session.js";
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

const holdLengths = () => HOLD_LENGTHS.filter(([length]) => length <= limits().hold_s);
const vmsOf = (event) => listed(event.vms.map((vm) => vm.name));

export function holdButton(group = "") {
  return offer("button", "Hold…", null, () => ({
    title: "Hold early maintenance",
    verb: "Hold",
    body: [
      h(
        "p",
        "Platform events wait while the hold is on, but Azure still starts each at its NotBefore. ",
        "If that would break a limit, the hold gives way in time for VMs to take turns, and alerts.",
      ),
      field(
        "Group, or a glob such as prod/*",
        textBox("group", group, limits().filter_chars, !group),
      ),
      field("For", h("select", { name: "for_s", value: 2 * HOUR }, options(holdLengths()))),
      field("Reason", textBox("reason", "", limits().reason_chars, Boolean(group))),
      option("strict", "Strict. ", "Never give way, though a limit will break."),
    ],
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
    h("p", hold.strict ? "It never gives way." : "It gives way if waiting would break a limit."),
    groups.length
      ? h("p", `It covers ${counted(groups.length, "group")}: ${listed(groups)}.`)
      : banner("warn", "It matches no group now. Check the name."),
    events.length > 0 && banner("warn", `It cannot stop: ${listed(events, 5)}.`),
  ];
}

export function releaseButton(hold) {
  return offer("button.small", "Release…", `Release ${hold.match}`, () => ({
    title: `Release ${hold.match}?`,
    verb: "Release",
    body: [
      h("p", `${hold.actor} placed this hold:`),
      h("blockquote", hold.reason),
      h("p", "Events that wait for it may drain and be approved at once."),
      /[*?[]/.test(hold.match) &&
        banner("warn", "This also releases every narrower hold that the glob covers."),
    ],
    act: async () => {
      const lifted = await post("release", { group: hold.match });
      return h(
        "p",
        `Released ${listed(
          lifted.map((each) => each.match),
          10,
        )}.`,
      );
    },
  }));
}

export function approveButton(event, selector) {
  if (!event.approvable) return null;
  const subject = `the ${event.type} of ${vmsOf(event)}`;
  return offer(selector, "Approve…", `Approve ${subject}`, () => ({
    title: `Approve ${subject}?`,
    verb: "Approve",
    body: [
      h(
        "p",
        `This gives your consent to bring it forward in ${event.group}. It still waits for a slot and for its drain.`,
      ),
      event.type !== "Maintenance" && [
        h("p", "Once Azure has been told, an approval cannot be taken back."),
        option("force", "Force. ", "Approve at once, drained or not, whatever the budget and holds."),
      ],
    ],
    act: async (form) => {
      const done = await post("approve", { event: event.id, force: "force" in form });
      return h("p", withCode(done.message));
    },
  }));
}

function offer(selector, text, name, question) {
  const props = { "aria-label": name, "aria-haspopup": "dialog", onclick: () => ask(question()) };
  return isOperator() && h(selector, props, text);
}

function field(name, control) {
  return h("label.field", name, control);
}

function option(name, lead, text) {
  const box = h("input", { type: "checkbox", name });
  return h("label.force", box, h("span", h("strong", lead), text));
}

function textBox(name, value, maxlength, autofocus) {
  return h("input", { name, value, maxlength, autofocus, required: true, pattern: ".*\\S.*" });
}

/** The dialog is drawn from what was on screen at the click, and no refresh touches it. */
function ask({ title, verb, body, act }) {
  const dialog = document.getElementById("dialog");
  const close = (text, props) =>
    h("button", { type: "button", onclick: () => dialog.close(), ...props }, text);

  function drawQuestion({ isBusy = false, error = null }) {
    // Escape must not hide the outcome of a call that is already on its way.
    dialog.oncancel = (cancel) => isBusy && cancel.preventDefault();
    const buttons = [
      close("Cancel", { autofocus: true, disabled: isBusy }),
      h("button.primary", { disabled: isBusy }, verb),
    ];
    const failure = error && banner("bad", withCode(error.message));
    const content = [h("h2", { id: "dialog-title" }, title), body, failure, h("footer", buttons)];
    patch(dialog, h("form", { onsubmit }, content));
  }

  async function onsubmit(submit) {
    submit.preventDefault();
    const form = Object.fromEntries(new FormData(submit.target));
    drawQuestion({ isBusy: true });
    try {
      const outcome = await act(form);
      dialog.oncancel = null;
      const done = h("h2", { id: "dialog-title" }, "Done");
      patch(dialog, h("div", { role: "status" }, done, outcome, h("footer", close("Close"))));
    } catch (error) {
      drawQuestion({ error });
    }
    dialog.querySelector("footer button").focus();
    dispatchEvent(new Event("forewarn:acted"));
  }

  patch(dialog);
  drawQuestion({});
  dialog.showModal();
}
