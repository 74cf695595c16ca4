// Buttons that change something: they may ask first, and always say what happened.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export const refresh = () => dispatchEvent(new Event("refresh"));

export function notify(text, tone = "good") {
  const notice = h(`p.notice.${tone}`, text);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), tone === "good" ? 4000 : 10000);
}

function confirmed(question, label) {
  const choice = (selector, value, text) =>
    h(selector, { onclick: () => dialog.close(value) }, text);
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question" },
    h("p", { id: "question" }, question),
    h("div.actions", choice("button", "", "Go back"), choice("button.primary", "yes", label)),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

const underWay = new Set();

/** `run` resolves to the words that report its success. Nothing shows to a read-only token. */
export function action({ access }, { label, symbol, question, primary, subject = "" }, run) {
  const key = `${label} ${subject}`.trim();
  async function onclick() {
    if (underWay.has(key) || (question && !(await confirmed(question, label)))) return;
    underWay.add(key);
    refresh();
    try {
      notify(await run());
    } catch (problem) {
      notify(problem.message, "bad");
    }
    underWay.delete(key);
    refresh();
  }
  const attributes = { onclick, "aria-label": key, "aria-busy": underWay.has(key) && "true" };
  return (
    access.rights.includes("operate") &&
    h(primary ? "button.primary" : "button", attributes, icon(symbol), label)
  );
}
