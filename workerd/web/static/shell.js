// What surrounds every page: navigation, the search box, and the daemon's state.

import { refresh } from "./actions.js";
import { get, path, token } from "./api.js";
import { h } from "./dom.js";
import { capital, compact } from "./format.js";
import { icon } from "./icons.js";
import { badge, banner, jobsUrl, jobUrl } from "./parts.js";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("workerd theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("workerd theme", root.dataset.theme);
}

function signOut() {
  token.forget();
  refresh();
}

async function find(event) {
  event.preventDefault();
  const text = event.target.elements.text.value.trim();
  event.target.reset();
  const job = text && (await get(path`jobs/${text}`).catch(() => null));
  location.hash = job?.id ? jobUrl(job.id) : jobsUrl({ text });
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    document.querySelector(".find input")?.focus();
  }
});

function navigation(sections, current, status) {
  const failed = status?.jobs?.failed;
  const link = (name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === current && "page" },
      icon(name),
      capital(name),
      name === "failures" && failed > 0 && h("span.tally.bad", compact(failed)),
    );
  return h("nav", { "aria-label": "Pages" }, sections.map(link));
}

const tool = (symbol, label, onclick) =>
  h("button.tool", { onclick, title: label, "aria-label": label }, icon(symbol));

/** `trouble` says why what is shown may be out of date. */
export function shell({ sections, section, status, trouble, content }) {
  const search = { name: "text", type: "search", autocomplete: "off", "aria-label": "Find a job" };
  const problems = Object.entries(status?.problems ?? {}).flatMap(([part, text]) =>
    text.split("\n").map((line) => [part, line]),
  );
  return h(
    "div.shell",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "aside",
      h("a.brand", { href: "#/" }, h("img", { src: "static/logo.svg", alt: "" }), "workerd"),
      navigation(sections, section, status),
      status &&
        h(
          "footer",
          h("div", h("strong", status.host), h("span.quiet", `version ${status.version}`)),
          badge(trouble ? "unknown" : status.state),
        ),
    ),
    h(
      "header.bar",
      h(
        "form.find",
        { onsubmit: find, role: "search" },
        icon("search"),
        h("input", { ...search, placeholder: "Find a job by id or text" }),
        h("kbd", "/"),
      ),
      tool("theme", "Switch between light and dark", switchTheme),
      tool("leave", "Sign out", signOut),
    ),
    h(
      "main",
      { tabindex: -1 },
      h(
        "div.alerts",
        { role: "alert" },
        trouble && banner("wary", `${trouble} Trying again…`),
        problems.map(([part, problem]) => banner("bad", h("strong", `${part}: `), problem)),
      ),
      content,
    ),
  );
}
