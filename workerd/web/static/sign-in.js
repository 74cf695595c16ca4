// The form that asks for a token.

import { accessOf, token } from "./api.js";
import { h } from "./dom.js";

const UNKNOWN = "That token is not in the daemon's token file.";

async function refusal(given) {
  if (!/^[!-~]+$/.test(given)) return UNKNOWN;
  try {
    const { rights } = await accessOf(given);
    return rights.includes("read") ? "" : "That token may only submit jobs.";
  } catch (problem) {
    return problem.status === 401 ? UNKNOWN : problem.message;
  }
}

export function signIn(reason, then) {
  const alert = h("p.refusal", { role: "alert" }, reason);
  async function onsubmit(event) {
    event.preventDefault();
    const { secret, lasting } = event.target.elements;
    const given = secret.value.trim().split(/\s/)[0]; // a whole line of the file may be pasted
    alert.textContent = await refusal(given);
    if (alert.textContent) return secret.select();
    token.keep(given, lasting.checked);
    then();
  }
  const field = { name: "secret", type: "password", autocomplete: "current-password" };
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit },
      h("img", { src: "static/logo.svg", alt: "" }),
      h("h1", "Sign in to workerd"),
      h("p.quiet", "Use a token from the catalog's ", h("code", "http.token_file"), "."),
      h("label.field", "Token", h("input", { ...field, required: true })),
      h("label.check", h("input", { name: "lasting", type: "checkbox" }), "Stay signed in here"),
      alert,
      h("button.primary", "Sign in"),
    ),
  );
}
