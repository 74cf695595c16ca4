// Buttons that change something: they may ask first, and always say what happened.

import { h } from "./dom.js";
import { hasJustTakenOver } from "./gesture.js";
import { icon } from "./icons.js";
import { ask } from "./question.js";

const underWay = new Set();
let isPageOld = false;

export function notify(text, tone = "good") {
  const notice = h(`p.notice.${tone}`, text);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), tone === "good" ? 4000 : 10000);
}

/** No button acts on what may be out of date, and each shows whether its action is under way. */
export function markButtons(isOld = isPageOld) {
  isPageOld = isOld;
  for (const button of document.querySelectorAll("[data-action]")) {
    button.disabled = isOld || Boolean(button.closest(".gone"));
    button.ariaBusy = underWay.has(button.dataset.action) ? "true" : null;
  }
}

/**
 * Do `run` unless it is under way, and report the words that it gives or the error that it throws.
 * Its button is busy until the page shows the effect.
 */
export async function perform({ refresh }, key, run, cause = "click") {
  if (underWay.has(key)) return;
  underWay.add(key);
  markButtons();
  try {
    notify(await run());
  } catch (problem) {
    notify(problem.message, "bad");
  }
  await refresh(cause);
  underWay.delete(key);
  markButtons();
}

/**
 * `question` is as `ask` takes it, and `run` gets what it found. `key` tells the action from the
 * page's others. Nothing shows to a read-only token.
 */
export function action(context, options, run) {
  const { label, symbol, question, primary, subject = "" } = options;
  const name = `${label} ${subject}`.trim();
  const key = options.key ?? name;
  async function onclick() {
    if (underWay.has(key)) return;
    if (hasJustTakenOver(key)) {
      return notify("The page changed as you clicked, so nothing was done.", "wary");
    }
    if (!question) return perform(context, key, run);
    const agreed = await ask(question, label);
    if (agreed) await perform(context, key, () => run(agreed.found), "answer");
  }
  const attributes = { onclick, "aria-label": name, "data-action": key };
  return (
    context.access.rights.includes("operate") &&
    h(primary ? "button.primary" : "button", attributes, icon(symbol), label)
  );
}
