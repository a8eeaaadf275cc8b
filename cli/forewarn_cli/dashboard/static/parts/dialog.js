// The question before an action. It is drawn from what was on screen at the click, and no refresh
// touches it.

import { h, patch } from "../core/dom.js";
import { context } from "../core/session.js";
import { banner, withCode } from "./widgets.js";

// What has only just appeared under the pointer cannot have been read.
const DEAF_MS = 500;

const dialog = document.getElementById("dialog");
let isBusy = false;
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
// Neither Escape nor Back hides the outcome of a call that is already on its way.
dialog.addEventListener("cancel", (cancel) => isBusy && cancel.preventDefault());
dialog.addEventListener("close", keepStep);
addEventListener("popstate", () => {
  if (!isBusy && !isDroppingStep) dialog.close();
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
 * has them shown and confirmed before `act(form)` runs.
 */
export function ask({ title, verb, body, warn, act }) {
  let [form, warnings, error] = [{}, [], null];
  const close = (text, props) => h("button", { type: "button", onclick: dismiss, ...props }, text);

  function drawQuestion() {
    const buttons = [
      close("Cancel", { autofocus: true, disabled: isBusy }),
      h("button.primary", { disabled: isBusy }, verb(form), warnings.length > 0 && " anyway"),
    ];
    const content = [
      h("h2", { id: "dialog-title" }, title),
      context && h("p", { key: "context" }, "In the context ", h("strong", context), " only."),
      body(form),
      warnings.map((each) => banner("warn", each)),
      error && banner("bad", withCode(error.message)),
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
  async function attempt(request) {
    const shown = warnings;
    warnings = (await warn?.(request)) ?? [];
    return warnings.every((each) => shown.includes(each)) && act(request);
  }

  async function onsubmit(submit) {
    submit.preventDefault();
    form = Object.fromEntries(new FormData(submit.target));
    [isBusy, error] = [true, null];
    drawQuestion();
    const outcome = await attempt(form).catch((problem) => void (error = problem));
    isBusy = false;
    if (outcome) {
      const done = h("h2", { id: "dialog-title" }, "Done");
      patch(dialog, h("div", { role: "status" }, done, outcome, h("footer", close("Close"))));
    } else {
      drawQuestion();
    }
    show();
    dialog.querySelector("footer button").focus();
    dispatchEvent(new Event("forewarn:acted"));
  }

  patch(dialog);
  drawQuestion();
  show();
}
