// The question before an action that cannot be undone.

import { h } from "./dom.js";

export const dismissQuestion = () => document.querySelector("dialog")?.close();

// It belongs to the page that it was asked on.
addEventListener("hashchange", () => {
  if (document.querySelector("dialog")?.dataset.address !== location.hash) dismissQuestion();
});

/**
 * `question` is text, or an async function that gives `{text, notes, found}`. With no `found`,
 * there is nothing to agree to. Resolves to `{found}`, or to null if the answer is no.
 */
export function ask(question, label) {
  const words = h("div.question", { id: "question", "aria-live": "polite" }, h("p", "Counting…"));
  const no = h("button", { onclick: () => dialog.close() }, "Go back");
  const yes = h("button.primary", { onclick: () => dialog.close("yes"), disabled: true }, label);
  const attributes = { "aria-labelledby": "question", "data-address": location.hash };
  const dialog = h("dialog", attributes, words, h("div.actions", no, yes));
  let agreed = null;

  function put({ text, notes = [], found }) {
    words.replaceChildren(h("p", text), ...notes.map((note) => h("p.quiet", note)));
    if (!found) return;
    agreed = { found };
    yes.disabled = false;
    yes.dataset.action = "answer";
  }

  if (typeof question === "string") put({ text: question, found: true });
  else question().then(put, (problem) => put({ text: problem.message }));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? agreed : null);
    };
  });
}
