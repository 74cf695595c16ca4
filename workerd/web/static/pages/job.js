import { action } from "../actions.js";
import { get, jobPath, post } from "../api.js";
import { h } from "../dom.js";
import { absolute, count, NONE, printed, runTime } from "../format.js";
import { indented } from "../json.js";
import {
  badge,
  banner,
  card,
  facts,
  jobLink,
  jobsUrl,
  meter,
  processList,
  quiet,
  table,
  time,
  RETRIABLE,
  UNENDED,
} from "../parts.js";
import { findJobs, jobTable } from "./jobs.js";
import { gatheredCounts, signals, timeLine } from "./steps.js";
import { taskUrl } from "./tasks.js";

const MOST_CHARACTERS = 200_000;
const MOST_CHILDREN = 20;
const MOST_ATTEMPTS = 50;
const MOST_REFUSALS = 10; // as the daemon keeps
const DUE_TIME = /\d{4}-\d\d-\d\dT[\d:.]+Z(?=, in )/g; // as `waiting_for` gives one
const TIES = {
  lock: "Holds its lock",
  after: "Runs before it",
  merged_into: "Runs in its place",
  parent: "Its parent",
  dependent: "Waits for it",
};
const BACKGROUND_ENDS = {
  exited: "by themselves",
  timeout: "at the task's timeout",
  cancelled: "by a cancel",
  stopped: "by a stop of the daemon",
  lost: "in a crash",
};

const block = (label, content, more) =>
  h("pre", { tabindex: 0, role: "region", "aria-label": label, ...more }, content);

function json(label, job, name) {
  const note = job.cut.includes(name) && quiet("the start; `workerd show --json` prints all");
  return card(label, note, block(label, indented(job[name])));
}

function cancelQuestion({ id, children: own, steps }) {
  const counts = own ?? gatheredCounts(steps);
  const unended = UNENDED.reduce((sum, state) => sum + (counts[state] ?? 0), 0);
  const along = unended === 1 ? "child" : "children";
  return `Cancel the job ${id}${unended ? ` and its ${count(unended)} unfinished ${along}` : ""}?`;
}

function buttons(context, job) {
  const { id, state, attempts } = job;
  const run = (verb, report) => async () => {
    await post(`${jobPath(id)}/${verb}`);
    return report;
  };
  const retry = { label: "Retry", symbol: "retry", primary: true };
  const cancel = { label: "Cancel job", symbol: "cancel", question: cancelQuestion(job) };
  if (RETRIABLE.includes(state)) return action(context, retry, run("retry", "Retried the job."));
  const hurry = { label: "Retry now", symbol: "retry" };
  return [
    state === "scheduled" &&
      attempts > 0 &&
      action(context, hurry, run("retry", "Retried the job.")),
    UNENDED.includes(state) && action(context, cancel, run("cancel", "Cancelled the job.")),
  ];
}

function jobFacts(job) {
  const moment = (stamp) => stamp && [time(stamp), h("small", absolute(stamp))];
  return facts({
    Queue: h("a", { href: jobsUrl({ queue: job.queue }) }, job.queue),
    Tenant: job.tenant && h("a", { href: jobsUrl({ tenant: job.tenant }) }, job.tenant),
    Priority: job.priority !== 0 && String(job.priority),
    Source: job.source,
    Worker: job.pid && `${job.pid} on ${job.host}`,
    Created: moment(job.created_at),
    Due: job.state === "scheduled" && moment(job.due_at),
    Started: moment(job.started_at),
    Finished: moment(job.finished_at),
    "Ran for": runTime(job) !== NONE && runTime(job),
  });
}

function progress({ done, total, message }) {
  const amount = total ? `${count(done)} of ${count(total)}` : count(done);
  const bar = total > 0 && meter(done, total, "Progress");
  return card("Progress", quiet(amount), h("div.progress", bar, message && h("p", printed(message))));
}

/** A job that has not failed may still have the error of its last attempt. */
function failure({ state, attempts, error: { kind, message, traceback } }) {
  const isOwn = state === "failed" || attempts === 0;
  return card(
    isOwn ? "Error" : `Error of attempt ${attempts}`,
    h(isOwn ? "span.badge.bad" : "span.badge.wary", kind),
    h(isOwn ? "p.message" : "p.message.wary", printed(message)),
    traceback && block("Traceback", printed(traceback)),
  );
}

const waiting = ({ state, waiting_for, queue }) =>
  banner(
    "calm",
    `Waiting for ${waiting_for.replace(DUE_TIME, absolute)}. `,
    state === "queued" && h("a", { href: "#/queues" }, `See the queue ${queue}`),
  );

const related = (job) =>
  card(
    "Related jobs",
    job.more_related && quiet("the first 20 of each kind"),
    table(job.related, (each) => `${each.tie} ${each.id}`, {
      "Job.lead": ({ id, task }) => [jobLink(id), h("small", task)],
      State: (each) => badge(each.state),
      "Relation.double": (each) => TIES[each.tie],
    }),
  );

function attemptError({ number, error }) {
  if (!error) return quiet(NONE);
  if (!error.traceback) return h("span.lines", printed(error.message));
  const traceback = block(`Traceback of attempt ${number}`, printed(error.traceback));
  return h("details", h("summary.lines", printed(error.message)), traceback);
}

const attempts = (history) =>
  card(
    "Attempts",
    history.length > MOST_ATTEMPTS && quiet(`the last ${MOST_ATTEMPTS}`),
    table(history.slice(-MOST_ATTEMPTS).reverse(), (attempt) => attempt.number, {
      "Attempt.lead": (attempt) => `#${attempt.number}`,
      State: (attempt) => badge(attempt.outcome),
      Started: (attempt) => time(attempt.started_at),
      "Ran for.number": runTime,
      "Error.prose": attemptError,
    }),
  );

function result(job) {
  if (!job.result_omitted) return json("Result", job, "result");
  const note = `The job succeeded, but its result was not kept: ${job.result_omitted}.`;
  return card("Result", h("span.badge.wary", "left out"), h("p.nothing", note));
}

function background(context, { id, state, background: left }) {
  const question = `End the processes that the job ${id} left running?`;
  const end = action(context, { label: "End processes", symbol: "cancel", question }, async () => {
    await post(`${jobPath(id)}/cancel`);
    return "Told the processes to end.";
  });
  // Until the job has ended, "Cancel job" does this too.
  const canEnd = !UNENDED.includes(state) && left.some((each) => each.state === "running");
  return card(
    "Processes left running",
    canEnd && end,
    table(left, (each) => each.attempt, {
      "Attempt.lead": (each) => [`#${each.attempt}`, h("small", each.host)],
      State: (each) => badge(each.state),
      Ended: (each) => BACKGROUND_ENDS[each.state] ?? quiet(NONE),
      "Processes.prose": (each) => processList(each.processes),
    }),
  );
}

function children({ id, children: counts }, found) {
  const links = Object.entries(counts).map(([state, jobs]) =>
    h("a", { href: jobsUrl({ parent: id, state }) }, `${count(jobs)} ${state}`),
  );
  const all = h("a", { href: jobsUrl({ parent: id }) }, "All children");
  const total = Object.values(counts).reduce((sum, jobs) => sum + jobs, 0);
  const note = total > found.length && quiet(`the newest ${found.length} of ${count(total)}`);
  return card("Children", h("div.actions", note, links, all), jobTable(found));
}

const callbacks = (deliveries) =>
  card(
    "Callbacks",
    null,
    table(deliveries, (each) => each.id, {
      "To.prose": (each) => [each.url, h("small", jobLink(each.id))],
      State: (each) => badge(each.state),
      "Attempts.number": (each) => String(each.attempts),
      "Error.prose": (each) => each.error?.message ?? quiet(NONE),
    }),
  );

const refusals = (found) =>
  card(
    "Refused or ignored",
    found.length >= MOST_REFUSALS && quiet(`the last ${MOST_REFUSALS}`),
    table(found.toReversed(), (each) => `${each.at} ${each.verb}`, {
      "Request.lead": (each) => [each.verb, h("small", each.source)],
      State: (each) => badge(each.outcome),
      When: (each) => time(each.at),
      "Reason.prose": (each) => each.reason,
    }),
  );

function log(job, text) {
  const shown = printed(text.slice(-MOST_CHARACTERS));
  const note = text.length > MOST_CHARACTERS && quiet("the end; `workerd logs` prints more");
  const paused = h("span.quiet.paused", "paused; scroll to its end to follow");
  return card(
    job.merged_into ? "Log of the job that ran in its place" : "Log",
    h("div.actions", paused, note, job.state === "running" && h("span.badge.live", "live")),
    text ? block("Log", shown, { "data-follow": true }) : h("p.nothing", "Nothing was printed."),
  );
}

export async function job(context) {
  const { id } = context;
  const base = jobPath(id);
  const [job, text] = await Promise.all([get(`${base}/view`), get(`${base}/log`)]);
  const family = job.children && (await findJobs(context, { parent: id }, MOST_CHILDREN));
  const isKnown = context.access.tasks.includes(job.task);
  const taskPage = isKnown ? taskUrl(job.task) : jobsUrl({ task: job.task });
  const title = h("h1", h("a", { href: taskPage }, job.task), badge(job.state));
  return [
    h(
      "header.heading",
      h("div", title, h("p.quiet", h("code", job.id))),
      h("div.actions", buttons(context, job)),
    ),
    job.waiting_for && waiting(job),
    h(
      "div.job",
      h(
        "div.page",
        job.progress && progress(job.progress),
        job.error && job.state !== "running" && failure(job),
        job.steps.length > 0 && timeLine(job),
        signals(context, job),
        job.related.length > 0 && related(job),
        family?.found.length > 0 && children(job, family.found),
        json("Arguments", job, "args"),
        (job.state === "succeeded" || job.result !== "null") && result(job),
        job.background && background(context, job),
        (job.history.length > 0 || job.merged_into) && log(job, text),
        job.history.length > 0 && attempts(job.history),
        job.callbacks.length > 0 && callbacks(job.callbacks),
        job.refusals.length > 0 && refusals(job.refusals),
      ),
      jobFacts(job),
    ),
  ];
}
