import { action } from "../actions.js";
import { get, path, post, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, NONE } from "../format.js";
import {
  badge,
  empty,
  heading,
  jobsUrl,
  jobUrl,
  nameFilter,
  quiet,
  table,
  time,
} from "../parts.js";
import { pauseButton } from "./queues.js";

const PAGE = 100; // of those made at run time

const nextTick = ({ paused, next, next_local }) =>
  paused ? badge("paused") : [time(next[0]), h("small", next_local)];

function latest({ current, last }) {
  const job = current ?? last;
  if (!job) return quiet("none yet");
  return h(
    "a.outcome",
    { href: jobUrl(job.id) },
    badge(job.state),
    job.finished_at && time(job.finished_at),
  );
}

function skipped(reasons) {
  const some = Object.entries(reasons).filter(([, ticks]) => ticks);
  if (!some.length) return quiet(NONE);
  return some.map(([reason, ticks]) => h("div", `${count(ticks)} ${reason}`));
}

const runButton = (context, name) =>
  action(context, { label: "Run now", symbol: "play", subject: name }, async () => {
    const { id } = await post(path`schedules/${name}/run`);
    return `Made the job ${id}.`;
  });

async function named(name) {
  try {
    return [await get(path`schedules/${name}`)];
  } catch (problem) {
    if (problem.status === 404) return [];
    throw problem;
  }
}

/** The catalog's, and a page of the others, of which there may be very many. */
async function findSchedules({ text = "", after }) {
  const answers = await Promise.all([
    text && !after ? get("schedules", { limit: 1 }) : [],
    text && !after ? named(text) : [],
    get("schedules", { after: after ?? text, limit: PAGE + 1 }),
  ]);
  const byName = new Map(answers.flat().map((schedule) => [schedule.name, schedule]));
  const all = [...byName.values()].filter(({ name }) => name.startsWith(text));
  const made = all.filter(({ origin }) => origin === "run_time");
  const found = [...all.filter(({ origin }) => origin === "catalog"), ...made.slice(0, PAGE)];
  return { found, last: made.length > PAGE && found.at(-1).name };
}

export async function schedules(context) {
  const { text, after } = context.query;
  const { found, last } = await findSchedules(context.query);
  const columns = {
    "Schedule.lead": ({ name, task, origin }) => [
      name,
      h("small", h("a", { href: jobsUrl({ task }) }, task), origin === "run_time" && " · run time"),
    ],
    "When.prose": (schedule) => schedule.description,
    "Next.double": nextTick,
    "Latest job.double": latest,
    "Ticks skipped": (schedule) => skipped(schedule.skipped),
    "Actions.buttons": ({ name, paused }) => [
      runButton(context, name),
      pauseButton(context, "schedule", name, paused),
    ],
  };
  const nothing =
    text || after
      ? empty("search", "No schedules match")
      : empty("schedules", "No schedules", "Add them under schedules: in the catalog.");
  const link = (label, query) => h("a.button", { href: withQuery("#/schedules", query) }, label);
  return [
    heading("Schedules", "Recurring jobs: the catalog's, and then those made at run time."),
    h(
      "section.card",
      nameFilter("schedules", "The start of a name", text),
      found.length ? table(found, (schedule) => schedule.name, columns) : nothing,
    ),
    h(
      "nav.actions",
      { "aria-label": "More schedules" },
      after && link("First", { text }),
      last && link("Next", { text, after: last }),
    ),
  ];
}
