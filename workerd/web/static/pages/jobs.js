import { action } from "../actions.js";
import { get, post } from "../api.js";
import { h } from "../dom.js";
import { capital, compact, oneLine, plural, runTime } from "../format.js";
import {
  badge,
  empty,
  heading,
  jobLink,
  jobsUrl,
  jobUrl,
  quiet,
  table,
  time,
  RETRIABLE,
  STATES,
  UNENDED,
} from "../parts.js";
import { retryAll } from "./failures.js";

const PAGE = 50;
const MOST_REQUESTS = 50;
const PERIODS = { "15m": "15 minutes", "1h": "hour", "1d": "day", "7d": "week" };

/** The server searches for a bounded time, so one page may take several requests. */
export async function findJobs({ isCurrent }, query, limit) {
  const found = [];
  let { cursor } = query;
  for (let request = 0; request < MOST_REQUESTS && isCurrent(); request++) {
    const page = await get("jobs", { ...query, cursor, limit: limit - found.length });
    found.push(...page.jobs);
    cursor = page.next;
    if (!cursor || found.length === limit) break;
  }
  return { found, cursor };
}

function summary(job) {
  if (job.error) {
    const { message } = job.error;
    return h("span.clip.error", { title: message }, oneLine(message));
  }
  if (job.omitted.includes("args")) return quiet("large arguments");
  return h("code.clip", job.args === null ? "" : JSON.stringify(job.args).slice(0, 300));
}

export const jobTable = (found) =>
  table(found, (job) => job.id, {
    "Job.lead": (job) => [h("a", { href: jobUrl(job.id) }, job.task), h("small", jobLink(job.id))],
    State: (job) => badge(job.state),
    "Arguments or error.wide": summary,
    Queue: (job) => job.queue,
    "Attempts.number.minor": (job) => String(job.attempts),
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

function filterForm(filter, access) {
  function apply(event) {
    event.preventDefault();
    const given = [...new FormData(event.currentTarget)].map(([name, text]) => [name, text.trim()]);
    location.hash = jobsUrl({ ...filter, ...Object.fromEntries(given) });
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
    h("a.chip", { href: jobsUrl({ ...filter, [name]: null }), title: "Remove" }, text, " ×");
  const text = { name: "text", type: "search", value: filter.text, "aria-label": "Text" };
  return h(
    "form.filters",
    { onsubmit: apply, onchange: apply },
    h("input", { ...text, placeholder: "Text in id, arguments or error" }),
    select("task", "Any task", access.tasks),
    select("queue", "Any queue", access.queues),
    // A field would trim a tenant that a link has chosen.
    chip("tenant", `Tenant ${filter.tenant}`) ||
      h("input.short", { name: "tenant", placeholder: "Tenant", "aria-label": "Tenant" }),
    select("since", "Any time", Object.keys(PERIODS), (since) =>
      since in PERIODS ? `Last ${PERIODS[since]}` : `Since ${since}`,
    ),
    chip("parent", `Children of ${filter.parent}`),
    chip("failure", "One kind of error"),
  );
}

// Updates leave fields as they were typed, so a change of address has to reset them.
addEventListener("hashchange", () => {
  const query = new URLSearchParams(location.hash.split("?")[1]);
  for (const field of document.querySelector(".filters")?.elements ?? []) {
    field.value = query.get(field.name) ?? "";
  }
});

function bulkActions(context, filter, found) {
  const terms = Object.entries(filter).map(([name, value]) => `${name} “${value}”`);
  const question = (verb, jobs) =>
    `${verb} every ${filter.state ? "job" : jobs} with ${terms.join(" and ")}, on all pages?`;
  const some = (states) => terms.length > 0 && found.some((job) => states.includes(job.state));
  const cancel = { label: "Cancel all", symbol: "cancel" };
  return [
    some(filter.state ? RETRIABLE : ["failed"]) &&
      retryAll(context, filter, question("Retry", "failed job")),
    some(UNENDED) &&
      action(context, { ...cancel, question: question("Cancel", "unfinished job") }, async () => {
        const { done } = await post("cancel", filter);
        return `Cancelled ${plural(done, "job")}.`;
      }),
  ];
}

export async function jobs(context) {
  const { cursor: start, ...filter } = context.query;
  const { found, cursor } = await findJobs(context, context.query, PAGE);
  const nothing = cursor ? "No match among the newer jobs" : "No jobs match";
  return [
    heading("Jobs", null, h("span.held", "Held still"), bulkActions(context, filter, found)),
    stateTabs(filter, context.status),
    h(
      "section.card",
      filterForm(filter, context.access),
      found.length ? h("div.moving", jobTable(found)) : empty("search", nothing),
    ),
    h(
      "nav.actions",
      { "aria-label": "More jobs" },
      start && h("a.button", { href: jobsUrl(filter) }, "Newest"),
      cursor && h("a.button", { href: jobsUrl({ ...filter, cursor }) }, "Older"),
    ),
  ];
}
