// What surrounds every page: navigation, the search box, and the daemon's state.

import { get, jobPath } from "./api.js";
import { h } from "./dom.js";
import { capital, compact, timeOfDay } from "./format.js";
import { icon } from "./icons.js";
import { badge, banner, jobsUrl, jobUrl, textField } from "./parts.js";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("workerd theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("workerd theme", root.dataset.theme);
}

async function find(event) {
  event.preventDefault();
  const text = event.target.elements.text.value.trim();
  event.target.reset();
  const job = text && (await get(`${jobPath(text)}/view`).catch(() => null));
  location.hash = job?.id ? jobUrl(job.id) : jobsUrl({ text });
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select, textarea")) {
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

function alerts(status, trouble, readAt) {
  const problems = Object.entries(status?.problems ?? {}).flatMap(([part, text]) =>
    text.split("\n").map((line) => banner("bad", h("strong", `${part}: `), line)),
  );
  const age = readAt && ` What you see is from ${timeOfDay(readAt)}.`;
  const cause = trouble?.replace(/[^.]$/, "$&.");
  return h(
    "div.alerts",
    { role: "alert" },
    trouble && h("p.banner.wary.trouble", h("strong", cause), age, " Trying again…"),
    problems,
  );
}

function health({ state, problems }, isOld) {
  if (isOld) return "unknown";
  return state === "ready" && Object.keys(problems).length ? "unwell" : state;
}

/** `trouble` says why the last update failed. The page goes into `.content`. */
export function shell({ sections, section, status, trouble, isOld, readAt, signOut }) {
  return h(
    "div.shell",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "aside",
      h("a.brand", { href: "#/" }, h("img", { src: "static/logo.svg", alt: "" }), "workerd"),
      navigation(sections, section, isOld ? null : status),
      status &&
        h(
          "footer",
          h("strong", status.host),
          badge(health(status, isOld)),
          h("span.quiet.version", `version ${status.version}`),
          h("span.quiet", readAt && `as of ${timeOfDay(readAt)}`),
        ),
    ),
    h(
      "header.bar",
      h(
        "form.find",
        { onsubmit: find, role: "search", autocomplete: "off" },
        icon("search"),
        textField("Find a job", "Find a job by id or text"),
        h("kbd", "/"),
      ),
      tool("theme", "Switch between light and dark", switchTheme),
      tool("leave", "Sign out", signOut),
    ),
    h(
      "main",
      { tabindex: -1 },
      alerts(status, trouble, readAt),
      h("div.content", { "data-slot": true }),
      h("p.held", "Rows keep their places while you point at them"),
    ),
  );
}
