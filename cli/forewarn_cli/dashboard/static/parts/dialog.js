// The question before an action. It is drawn from what was on screen at the click, and no refresh
// touches it.

import { localNow } from "../core/clock.js";
import { h, patch } from "../core/dom.js";
import { context as pageContext } from "../core/session.js";
import { failure, keepInView, waited } from "./notices.js";
import { banner } from "./widgets.js";

// Clicks are ignored for this long, since nobody can have read a dialog that has only just appeared.
const DEAF_MS = 500;
const REDRAW_MS = 1000;

const dialog = document.getElementById("dialog");
// The question that is on screen, which is told when its reader leaves it.
let onLeave = null;
let hasOwnClick = false;
let hearing;
let hasStep = false;
let isDroppingStep = false;

// The rest of a double click, however slow, belongs to what was there before.
dialog.addEventListener(
  "click",
  (click) => {
    hasOwnClick ||= click.detail === 1;
    if (click.detail < 2 || hasOwnClick) return;
    click.preventDefault();
    click.stopPropagation();
  },
  { capture: true },
);
// So does a key that is held down.
dialog.addEventListener("keydown", (press) => {
  if (press.repeat && press.key === "Enter") press.preventDefault();
});
dialog.addEventListener("close", () => {
  if (!dialog.open) onLeave?.();
  keepStep();
});
addEventListener("popstate", () => {
  if (!isDroppingStep) dialog.close();
  hasStep = isDroppingStep = false;
  keepStep();
});

/** While it is open it has a step of its own, so that Back closes it and stays on the page. */
function keepStep() {
  if (isDroppingStep || hasStep === dialog.open) return;
  [hasStep, isDroppingStep] = [dialog.open, !dialog.open];
  if (hasStep) history.pushState(history.state, "");
  else history.back();
}

function dismiss() {
  onLeave?.();
  dialog.close();
  keepStep();
}

function show() {
  hasOwnClick = false;
  dialog.classList.add("deaf");
  clearTimeout(hearing);
  hearing = setTimeout(() => dialog.classList.remove("deaf"), DEAF_MS);
  if (!dialog.open) dialog.showModal();
  keepStep();
}

/**
 * `body(form)` and `verb(form)` follow what is filled in. `warn(form)`, if it gives any sentences,
 * has them shown and confirmed before `act(form)` runs. The reader can leave at any time: before
 * `act` nothing is sent, and after it the outcome is shown above the page.
 */
export function ask({ title, verb, body, warn, act, context = pageContext, filled = {} }) {
  let [form, warnings, action, hasLeft] = [filled, [], null, false];
  const isBusy = () => action !== null && !action.outcome && !action.error;
  const close = (text, props) => h("button", { type: "button", onclick: dismiss, ...props }, text);

  function drawQuestion() {
    if (hasLeft) return;
    const buttons = [
      close(isBusy() && action.sentAt ? "Stop waiting" : "Cancel", { autofocus: true }),
      h("button.primary", { disabled: isBusy() }, verb(form), warnings.length > 0 && " anyway"),
    ];
    const content = [
      h("h2", { id: "dialog-title" }, title),
      context && h("p", { key: "context" }, "In the context ", h("strong", context), " only."),
      h("fieldset", { disabled: isBusy() }, body(form)),
      warnings.map((each) => banner("warn", each)),
      action?.error && banner("bad", failure(action)),
      isBusy() && h("p.progress", { key: "progress", role: "status" }, progress(action)),
      h("footer", buttons),
    ];
    patch(dialog, h("form", { onsubmit, oninput }, content));
  }

  function oninput({ currentTarget }) {
    form = Object.fromEntries(new FormData(currentTarget));
    warnings = [];
    drawQuestion();
  }

  /** Nothing, if there is a new warning to read first. */
  async function attempt() {
    const shown = warnings;
    warnings = (await warn?.(form)) ?? [];
    if (hasLeft || !warnings.every((each) => shown.includes(each))) return null;
    action.sentAt = localNow();
    drawQuestion();
    return act(form);
  }

  async function onsubmit(submit) {
    submit.preventDefault();
    if (isBusy()) return;
    form = Object.fromEntries(new FormData(submit.target));
    action = { name: title.replace(/\?$/, ""), context, askedAt: localNow() };
    drawQuestion();
    dialog.querySelector("footer button").focus();
    const ticking = setInterval(drawQuestion, REDRAW_MS);
    action.outcome = await attempt().catch((problem) => void (action.error = problem));
    clearInterval(ticking);
    if (isBusy()) action = null;
    if (!hasLeft) drawEnd();
    dispatchEvent(new Event("forewarn:acted"));
  }

  function drawEnd() {
    if (action?.outcome) {
      const done = [h("h2", { id: "dialog-title" }, "Done"), action.outcome];
      patch(dialog, h("div", { role: "status" }, done, h("footer", close("Close"))));
    } else {
      drawQuestion();
    }
    show();
    dialog.querySelector("footer button").focus();
  }

  onLeave?.();
  onLeave = () => {
    [hasLeft, onLeave] = [true, null];
    if (isBusy() && action.sentAt) keepInView(action);
  };
  patch(dialog);
  drawQuestion();
  show();
}

function progress({ askedAt, sentAt }) {
  return sentAt
    ? ["The request was sent. If you stop waiting, its outcome appears above the page.", waited(sentAt)]
    : ["Checking with the control plane first. Nothing has been sent.", waited(askedAt)];
}
