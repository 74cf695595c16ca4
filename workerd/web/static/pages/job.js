import { action } from "../actions.js";
import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { absolute, count, NONE, runTime, uncoloured } from "../format.js";
import {
  badge,
  banner,
  card,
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

const MOST_CHARACTERS = 200_000;
const MOST_CHILDREN = 20;
const MOST_ATTEMPTS = 50;
// A name or a text, a number, or a constant.
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;
const BACKGROUND_ENDS = {
  exited: "by themselves",
  timeout: "at the task's timeout",
  cancelled: "by a cancel",
  stopped: "by a stop of the daemon",
  lost: "in a crash",
};

const block = (label, content, more) =>
  h("pre", { tabindex: 0, role: "region", "aria-label": label, ...more }, content);

function json(label, value) {
  const text = JSON.stringify(value, null, 2);
  if (text.length > MOST_CHARACTERS) {
    return block(label, `${text.slice(0, MOST_CHARACTERS)}\n… \`workerd show\` prints the rest`);
  }
  if (text.length > MOST_CHARACTERS / 10) return block(label, text);
  const kind = (word) => (word.endsWith(":") ? "name" : word[0] === '"' ? "text" : "constant");
  const words = text.split(JSON_TOKEN);
  return block(
    label,
    words.map((word, index) => (index % 2 ? h(`span.${kind(word)}`, word) : word)),
  );
}

function buttons(context, { id, state, attempts }) {
  const run = (verb, report) => async () => {
    await post(path`jobs/${id}/${verb}`);
    return report;
  };
  const retry = { label: "Retry", symbol: "retry", primary: true };
  const cancel = { label: "Cancel job", symbol: "cancel", question: `Cancel the job ${id}?` };
  if (RETRIABLE.includes(state)) return action(context, retry, run("retry", "Retried the job."));
  const hurry = { label: "Retry now", symbol: "retry" };
  return [
    state === "scheduled" && attempts > 0 && action(context, hurry, run("retry", "Retried the job.")),
    UNENDED.includes(state) && action(context, cancel, run("cancel", "Cancelled the job.")),
  ];
}

function facts(job) {
  const moment = (stamp) => stamp && [time(stamp), h("small", absolute(stamp))];
  const entries = {
    Queue: h("a", { href: jobsUrl({ queue: job.queue }) }, job.queue),
    Tenant: job.tenant && h("a", { href: jobsUrl({ tenant: job.tenant }) }, job.tenant),
    Priority: job.priority !== 0 && String(job.priority),
    Source: job.source,
    "Merged into": job.merged_into && jobLink(job.merged_into),
    Worker: job.pid && `${job.pid} on ${job.host}`,
    Created: moment(job.created_at),
    Due: job.state === "scheduled" && moment(job.due_at),
    Started: moment(job.started_at),
    Finished: moment(job.finished_at),
    "Ran for": runTime(job) !== NONE && runTime(job),
  };
  const known = Object.entries(entries).filter(([, value]) => value);
  return h(
    "dl.card.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

function progress({ done, total, message }) {
  const amount = total ? `${count(done)} of ${count(total)}` : count(done);
  const bar = total > 0 && meter(done, total, "Progress");
  return card("Progress", quiet(amount), h("div.progress", bar, message && h("p", message)));
}

const failure = ({ kind, message, traceback }) =>
  card(
    "Error",
    h("span.badge.bad", kind),
    h("p.message", uncoloured(message)),
    traceback && block("Traceback", traceback),
  );

function attemptError({ number, error }) {
  if (!error) return quiet(NONE);
  if (!error.traceback) return h("span.lines", uncoloured(error.message));
  const traceback = block(`Traceback of attempt ${number}`, error.traceback);
  return h("details", h("summary", error.message), traceback);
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
  if (!job.result_omitted) return card("Result", null, json("Result", job.result));
  const note = `The job succeeded, but its result was not kept: ${job.result_omitted}.`;
  return card("Result", h("span.badge.wary", "left out"), h("p.nothing", note));
}

function background(context, { id, state, background: left }) {
  const question = `End the processes that the job ${id} left running?`;
  const end = action(context, { label: "End processes", symbol: "cancel", question }, async () => {
    await post(path`jobs/${id}/cancel`);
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
  return card("Children", h("div.actions", links, all), jobTable(found));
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
    null,
    table(found, (each) => `${each.at} ${each.verb}`, {
      When: (each) => time(each.at),
      What: (each) => [`${each.verb}, ${each.outcome}`, h("small", each.source)],
      "Reason.prose": (each) => each.reason,
    }),
  );

function log(job, text) {
  const shown = uncoloured(text.slice(-MOST_CHARACTERS));
  const note = text.length > MOST_CHARACTERS && quiet("the end; `workerd logs` prints more");
  return card(
    "Log",
    h("div.actions", note, job.state === "running" && h("span.badge.live", "live")),
    text ? block("Log", shown, { "data-follow": true }) : h("p.nothing", "Nothing was printed."),
  );
}

export async function job(context) {
  const { id } = context;
  const [job, text] = await Promise.all([get(path`jobs/${id}`), get(path`jobs/${id}/log`)]);
  const family = job.children && (await findJobs(context, { parent: id }, MOST_CHILDREN));
  const title = h("h1", h("a", { href: jobsUrl({ task: job.task }) }, job.task), badge(job.state));
  return [
    h(
      "header.heading",
      h("div", title, h("p.quiet", h("code", job.id))),
      h("div.actions", buttons(context, job)),
    ),
    job.waiting_for && banner("calm", `Waiting for ${job.waiting_for}.`),
    h(
      "div.job",
      h(
        "div.page",
        job.progress && progress(job.progress),
        job.error && failure(job.error),
        family?.found.length > 0 && children(job, family.found),
        card("Arguments", null, json("Arguments", job.args)),
        job.state === "succeeded" && result(job),
        job.background && background(context, job),
        job.history.length > 0 && [log(job, text), attempts(job.history)],
        job.callbacks.length > 0 && callbacks(job.callbacks),
        job.refusals.length > 0 && refusals(job.refusals),
      ),
      facts(job),
    ),
  ];
}
