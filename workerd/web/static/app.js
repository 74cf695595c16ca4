// Choose the page from the address, keep it up to date, and say so when it is not.

import { markButtons } from "./actions.js";
import { get, Problem, token } from "./api.js";
import { h, patchChildren } from "./dom.js";
import { capital, now, setClock } from "./format.js";
import { watchButtons } from "./gesture.js";
import { changePlace, fitTables } from "./layout.js";
import { failures } from "./pages/failures.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { overview } from "./pages/overview.js";
import { queues } from "./pages/queues.js";
import { rejected } from "./pages/rejected.js";
import { schedules } from "./pages/schedules.js";
import { task } from "./pages/task.js";
import { tasks } from "./pages/tasks.js";
import { workers } from "./pages/workers.js";
import { address, empty } from "./parts.js";
import { dismissQuestion } from "./question.js";
import { shell } from "./shell.js";
import { signIn } from "./sign-in.js";

const PAGES = { overview, jobs, failures, tasks, queues, workers, schedules, rejected };
const PAGES_OF_ONE = { jobs: job, tasks: task };
const PERIOD = 2000;
const LONGEST_PAUSE = 30_000;
const GRACE = 8000; // for an update that is due, before the page counts as old
const REFUSALS = {
  401: "You were signed out, because your token is no longer in the daemon's token file.",
  403: "You were signed out, because your token may no longer read.",
};
const app = document.getElementById("app");

let turn = 0; // an answer that a newer turn has overtaken is dropped
let timer;
let status; // the last that was read
let trouble; // why the last update failed
let shown = {}; // the page on show: its `hash` and `key`, when it was read, and when it is due

function route() {
  const { path, query } = address();
  const [name, id] = path;
  const section = Object.hasOwn(PAGES, name) ? name : "overview";
  const page = (id && PAGES_OF_ONE[section]) || PAGES[section];
  return { hash: location.hash, key: `${section} ${id ?? ""}`, section, page, id, query };
}

/** A page is an async function of this context, and gives its elements. */
async function makePage({ page, id, query }, access, isCurrent) {
  try {
    const context = { status, access, query, isCurrent, refresh: update };
    return await page({ ...context, id: id && decodeURIComponent(id) });
  } catch (problem) {
    if (![400, 404].includes(problem.status) && !(problem instanceof URIError)) throw problem;
    return h("section.card", empty("search", "Nothing here", problem.message));
  }
}

/** Gives nothing if the page is not due. One that is slow to make is made less often. */
async function read(here, cause, isCurrent) {
  const [latest, access] = await Promise.all([get("status"), get("access")]);
  if (!isCurrent()) return;
  status = latest;
  setClock(access.now);
  if (cause === "timer" && !trouble && now() < shown.dueAt && shown.readAt <= now()) return;
  const readAt = now();
  const parts = await makePage(here, access, isCurrent);
  return { parts, readAt, dueAt: readAt + Math.min(10 * (now() - readAt), LONGEST_PAUSE) };
}

/** `cause` is "timer", "address", a button's "click", or the "answer" to its question. */
async function update(cause) {
  clearTimeout(timer);
  const mine = ++turn;
  const isCurrent = () => mine === turn;
  const here = route();
  if (!token.get()) return showSignIn();
  delete app.dataset.shows;
  if (trouble) show(here, null, cause);
  else if (shown.key) drawFrame(here);
  let page;
  try {
    page = await read(here, cause, isCurrent);
    if (isCurrent()) trouble = null;
  } catch (problem) {
    if (!(problem instanceof Problem)) reportError(problem);
    if (!isCurrent()) return;
    if (problem.status in REFUSALS) return showSignIn(REFUSALS[problem.status]);
    trouble = problem.message;
  }
  if (!isCurrent()) return;
  show(here, page, cause);
  app.dataset.shows = here.hash; // tells a test that the update is over
  timer = setTimeout(() => document.hidden || update("timer"), PERIOD);
}

const notLoaded = () => ({
  parts: h("section.card", empty("failures", "Not loaded", "It is shown once workerd answers.")),
});

/** With no new page the old one stays, but never under another address. */
function show(here, page, cause) {
  if (shown.hash !== here.hash) changePlace(() => draw(here, page ?? notLoaded(), cause));
  else if (cause === "timer") watchButtons(() => draw(here, page, cause));
  else draw(here, page, cause);
}

function draw(here, page, cause) {
  const isAimedAt = app.querySelector(".held")?.checkVisibility();
  const holdsRows = isAimedAt && shown.hash === here.hash && cause !== "answer";
  if (page) shown = { hash: here.hash, key: here.key, readAt: page.readAt, dueAt: page.dueAt };
  drawFrame(here);
  if (page) {
    const content = app.querySelector(".content");
    content.classList.toggle("holding", Boolean(holdsRows));
    patchChildren(content, [h("div.page", { "data-key": here.key }, page.parts)]);
    fitTables();
    markButtons();
  }
  document.title = `${capital(here.section)} · workerd`;
}

/** All but the page's content, which it only dims if that is old or about to be replaced. */
function drawFrame(here) {
  const isOld = Boolean(trouble) || now() > shown.dueAt + PERIOD + GRACE;
  const view = { sections: Object.keys(PAGES), section: here.section, readAt: shown.readAt };
  patchChildren(app, [shell({ ...view, status, trouble, isOld, signOut: () => showSignIn() })]);
  const { classList } = app.querySelector(".content");
  classList.toggle("old", isOld);
  classList.toggle("leaving", shown.hash !== here.hash);
  markButtons(isOld || shown.key !== here.key);
}

function showSignIn(reason) {
  if (app.querySelector(".sign-in")) return;
  turn++;
  delete app.dataset.shows;
  token.forget();
  dismissQuestion();
  shown = {};
  status = trouble = null;
  document.title = "Sign in · workerd";
  app.replaceChildren(signIn(reason, () => update("address")));
  app.querySelector("input").focus();
}

addEventListener("hashchange", () => update("address"));
document.addEventListener("visibilitychange", () => document.hidden || update("address"));
update("address");
