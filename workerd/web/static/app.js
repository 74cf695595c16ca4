// Choose the page from the address, and keep it up to date while it is looked at.

import { accessOf, get, Problem, token } from "./api.js";
import { h, patchChildren } from "./dom.js";
import { capital } from "./format.js";
import { failures } from "./pages/failures.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { overview } from "./pages/overview.js";
import { queues } from "./pages/queues.js";
import { rejected } from "./pages/rejected.js";
import { schedules } from "./pages/schedules.js";
import { workers } from "./pages/workers.js";
import { empty } from "./parts.js";
import { shell } from "./shell.js";
import { signIn } from "./sign-in.js";

const PAGES = { overview, jobs, failures, queues, workers, schedules, rejected };
const PERIOD = 2000;
const app = document.getElementById("app");

let turn = 0; // an answer that a newer turn has overtaken is dropped
let timer;
let last = {};

function route() {
  const url = new URL(location.hash.replace(/^#\/*/, "/"), location.origin);
  const [, name, id] = url.pathname.split("/");
  const section = Object.hasOwn(PAGES, name) ? name : "overview";
  const page = section === "jobs" && id ? job : PAGES[section];
  return { section, page, id, query: Object.fromEntries(url.searchParams) };
}

/** A page is an async function of this context, and gives its elements. */
async function load({ page, id, query }, isCurrent) {
  const [status, access] = await Promise.all([get("status"), accessOf()]);
  try {
    const context = { status, access, query, isCurrent, id: id && decodeURIComponent(id) };
    return { status, parts: await page(context) };
  } catch (problem) {
    if (![400, 404].includes(problem.status) && !(problem instanceof URIError)) throw problem;
    return { status, parts: [h("section.card", empty("search", "Nothing here", problem.message))] };
  }
}

function showSignIn() {
  last = {};
  document.title = "Sign in · workerd";
  app.replaceChildren(signIn(update));
  app.querySelector("input").focus();
}

async function update() {
  clearTimeout(timer);
  const [mine, began, here] = [++turn, performance.now(), route()];
  if (!token.get()) return app.querySelector(".sign-in") || showSignIn();
  const key = `${here.section} ${here.id ?? ""}`;
  const result = await load(here, () => mine === turn).catch((problem) => ({ problem }));
  if (mine !== turn) return;
  const { problem, status = last.status, parts } = result;
  if ([401, 403].includes(problem?.status)) {
    token.forget();
    return showSignIn();
  }
  if (problem && !(problem instanceof Problem)) reportError(problem);
  const stale = last.key === key && app.querySelector(".page");
  // What is on show stays through an outage. A copy has no handlers, so its buttons do nothing.
  const content =
    parts || !stale ? h("div.page", { "data-key": key }, parts) : stale.cloneNode(true);
  const view = { sections: Object.keys(PAGES), section: here.section, status, content };
  patchChildren(app, [shell({ ...view, trouble: problem?.message })]);
  document.title = `${capital(here.section)} · workerd`;
  if (last.key !== key) arrive();
  last = { key, status };
  // A page that is slow to make is asked for less often.
  const pause = Math.max(PERIOD, problem ? 0 : 10 * (performance.now() - began));
  timer = setTimeout(tick, Math.min(pause, 30000));
}

/** A list does not move while a row of it is being aimed at; the style sheet knows when. */
function tick() {
  if (app.querySelector(".held")?.checkVisibility()) timer = setTimeout(tick, PERIOD / 4);
  else if (!document.hidden) update();
}

function arrive() {
  scrollTo(0, 0);
  app.querySelector("[aria-current=page]").scrollIntoView({ block: "nearest", inline: "center" });
  if (last.key) app.querySelector("main").focus({ preventScroll: true });
  for (const log of app.querySelectorAll("[data-follow]")) log.scrollTop = log.scrollHeight;
}

addEventListener("hashchange", update);
addEventListener("refresh", update);
document.addEventListener("visibilitychange", () => document.hidden || update());
update();
