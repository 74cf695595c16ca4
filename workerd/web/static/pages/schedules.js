import { action } from "../actions.js";
import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, NONE } from "../format.js";
import { badge, empty, heading, jobsUrl, jobUrl, quiet, table, time } from "../parts.js";
import { pauseButton } from "./queues.js";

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
  return some.map(([reason, ticks]) => `${count(ticks)} ${reason}`).join(", ") || quiet(NONE);
}

const runButton = (context, name) =>
  action(context, { label: "Run now", symbol: "play", subject: name }, async () => {
    const { id } = await post(path`schedules/${name}/run`);
    return `Made the job ${id}.`;
  });

export async function schedules(context) {
  const all = await get("schedules");
  const columns = {
    "Schedule.lead": ({ name, task }) => [
      name,
      h("small", h("a", { href: jobsUrl({ task }) }, task)),
    ],
    "When.prose": (schedule) => schedule.description,
    Next: ({ paused, next }) => (paused ? badge("paused") : time(next[0])),
    "Latest job": latest,
    "Ticks skipped": (schedule) => skipped(schedule.skipped),
    "Actions.buttons": ({ name, paused }) => [
      runButton(context, name),
      pauseButton(context, "schedule", name, paused),
    ],
  };
  return [
    heading("Schedules", "Recurring jobs: the catalog's, and the first 100 made at run time."),
    h(
      "section.card",
      all.length
        ? table(all, (schedule) => schedule.name, columns)
        : empty("schedules", "No schedules", "Add them under schedules: in the catalog."),
    ),
  ];
}
