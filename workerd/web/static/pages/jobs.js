import { get } from "../api.js";
import { cancelAll, partlySearched, retryAll } from "../bulk.js";
import { h } from "../dom.js";
import { capital, compact, oneLine, runTime } from "../format.js";
import { inOneLine } from "../json.js";
import {
  address,
  badge,
  empty,
  heading,
  jobLink,
  jobsUrl,
  jobUrl,
  quiet,
  table,
  textField,
  time,
  RETRIABLE,
  STATES,
  UNENDED,
} from "../parts.js";

const PAGE = 50;
const MOST_REQUESTS = 50;
const PERIODS = { "15m": "15 minutes", "1h": "hour", "1d": "day", "7d": "week" };

/** The server searches for a bounded time, so one page may take several requests. */
export async function findJobs({ isCurrent }, query, limit) {
  const found = [];
  let { cursor } = query;
  let asOf;
  let partly = 0;
  for (let request = 0; request < MOST_REQUESTS && isCurrent(); request++) {
    const wanted = { ...query, cursor, limit: limit - found.length, args_as_text: "yes" };
    const page = await get("jobs", wanted);
    found.push(...page.jobs);
    cursor = page.next;
    asOf ??= page.as_of;
    partly += page.partly_searched;
    if (!cursor || found.length === limit) break;
  }
  return { found, cursor, asOf, partly };
}

function summary({ state, error, args, omitted }) {
  if (error && state === "failed") {
    return h("span.clip.error", { title: error.message }, oneLine(error.message));
  }
  if (error && state !== "running") {
    return h("span.clip.earlier", { title: error.message }, oneLine(error.message));
  }
  if (omitted.includes("args")) return quiet("large arguments");
  return args === "null" ? null : h("code.clip", inOneLine(args));
}

export const jobTable = (found, more = {}) =>
  table(found, (job) => job.id, {
    "Job.lead": (job) => [h("a", { href: jobUrl(job.id) }, job.task), h("small", jobLink(job.id))],
    State: (job) => badge(job.state),
    "Arguments or error.wide": summary,
    ...more,
    "Ran for.number": runTime,
    "Created.number": (job) => time(job.created_at),
  });

function stateTabs(filter, { jobs, queues }) {
  const narrowed = Object.keys(filter).some((name) => !["state", "queue"].includes(name));
  const counts = narrowed ? null : filter.queue ? queues[filter.queue]?.jobs : jobs;
  const tab = (state) =>
    h(
      "a",
      { href: jobsUrl({ ...filter, state }), "aria-current": state === filter.state && "true" },
      capital(state ?? "all"),
      counts?.[state] > 0 && h("span.tally", compact(counts[state])),
    );
  return h("nav.tabs", { "aria-label": "States" }, [undefined, ...STATES].map(tab));
}

/** Put what the form holds into the address, and give the filter that results. */
function applyFilter() {
  const { cursor, ...filter } = address().query;
  const fields = [...new FormData(document.querySelector(".filters"))];
  const typed = {
    ...filter,
    ...Object.fromEntries(fields.map(([name, text]) => [name, text.trim()])),
  };
  if (jobsUrl(typed) !== jobsUrl(filter)) location.hash = jobsUrl(typed);
  return typed;
}

function filterForm(filter, access, error) {
  function apply(event) {
    event.preventDefault();
    applyFilter();
  }
  function select(name, any, values, label = String) {
    const options = [...new Set(["", ...values, filter[name] ?? ""])].map((value) =>
      h(
        "option",
        { value, selected: value === (filter[name] ?? ""), "data-key": value },
        value ? label(value) : any,
      ),
    );
    return h("select", { name, "aria-label": capital(name) }, options);
  }
  const chip = (name, text) =>
    filter[name] &&
    h(
      "a.chip",
      { href: jobsUrl({ ...filter, [name]: null }), title: "Remove" },
      h("span", text),
      " ×",
    );
  return h(
    "form.filters",
    { onsubmit: apply, onchange: apply },
    textField("Text", "Text in id, task, arguments or error", filter.text),
    select("task", "Any task", access.tasks),
    select("queue", "Any queue", access.queues),
    // A field would trim a tenant that a link has chosen.
    chip("tenant", `Tenant ${filter.tenant}`) ||
      h("input.short", { name: "tenant", placeholder: "Tenant", "aria-label": "Tenant" }),
    select("since", "Any time", Object.keys(PERIODS), (since) =>
      since in PERIODS ? `Last ${PERIODS[since]}` : `Since ${since}`,
    ),
    chip("parent", `Children of ${filter.parent}`),
    chip("failure", error ? `Errors like “${oneLine(error)}”` : "One kind of error"),
  );
}

function bulkActions(context, filter, { asOf, error }) {
  if (!Object.keys(filter).length) return null;
  // At the click, the form may hold text that the list has yet to follow.
  function choose() {
    const chosen = applyFilter();
    // A list that is held still lacks the jobs that have come since.
    const seen = document.querySelector(".moving")?.dataset.asOf ?? asOf;
    return { filter: chosen, asOf: seen, error: chosen.failure === filter.failure && error };
  }
  const allows = (states) => !filter.state || states.includes(filter.state.toLowerCase());
  return [
    allows(RETRIABLE) && retryAll(context, choose),
    allows(UNENDED) && cancelAll(context, choose),
  ];
}

function nothing({ text }, cursor) {
  const note = text && "Results, logs and tracebacks are not searched.";
  return empty("search", cursor ? "No match among the newer jobs" : "No jobs match", note);
}

export async function jobs(context) {
  const { cursor: start, ...filter } = context.query;
  const { found, cursor, asOf, partly } = await findJobs(context, context.query, PAGE);
  const error = filter.failure && found[0]?.error.message;
  const more = {
    "Queue.name": (job) => job.queue,
    "Attempts.number.minor": (job) => String(job.attempts),
  };
  const list = h("div.moving", { "data-as-of": asOf }, jobTable(found, more));
  return [
    heading("Jobs", null, bulkActions(context, filter, { asOf, error })),
    stateTabs(filter, context.status),
    h(
      "section.card",
      filterForm(filter, context.access, error),
      found.length ? list : nothing(filter, cursor),
    ),
    partly > 0 && h("p.quiet", partlySearched(partly)),
    cursor && found.length < PAGE && h("p.quiet", "Older jobs have not been searched yet."),
    h(
      "nav.actions",
      { "aria-label": "More jobs" },
      start && h("a.button", { href: jobsUrl(filter) }, "Newest"),
      cursor && h("a.button", { href: jobsUrl({ ...filter, cursor }) }, "Older"),
    ),
  ];
}
