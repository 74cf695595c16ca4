import { get, path } from "../api.js";
import { h } from "../dom.js";
import { count, duration, NONE, plural } from "../format.js";
import { badge, empty, heading, meter, nameFilter, quiet, table, time } from "../parts.js";

const DURATIONS = ["timeout", "backoff", "max_backoff", "slice"];

export const taskUrl = (name) => path`#/tasks/${name}`;

export function setting(name, value) {
  if (DURATIONS.includes(name)) return duration(value);
  return Array.isArray(value) ? value.join(", ") : String(value);
}

export function successRate({ succeeded, failed }) {
  const ended = succeeded + failed;
  if (!ended) return quiet(NONE);
  // Rounded down, so that 100% means no failure.
  const percent = Math.floor((1000 * succeeded) / ended) / 10;
  return [
    h(
      failed ? "span.gauge.wary" : "span.gauge.good",
      meter(succeeded, ended, "Succeeded"),
      `${percent}%`,
    ),
    h("small", `of ${plural(ended, "job")}`),
  ];
}

export const basis = ({ sample, span }) =>
  `Figures are of a task's latest ${sample} jobs that ended within ${duration(span)}.`;

const settings = (all) =>
  Object.entries(all)
    .map(([name, value]) => `${name} ${setting(name, value).replaceAll(" ", "\u00a0")}`)
    .join(", ");

export async function tasks({ query, status }) {
  const { tasks: found, total } = await get("tasks", { text: query.text });
  const columns = {
    "Task.lead": ({ name, runs }) => [
      h("a", { href: taskUrl(name) }, name),
      Object.hasOwn(status.missing_code, name) && [" ", badge("broken")],
      h("small", runs),
    ],
    "Pool.name": (task) => task.pool ?? quiet(NONE),
    "Settings.prose": (task) => quiet(settings(task.settings)),
    Succeeded: (task) => successRate(task.figures),
    "Median.number": (task) => duration(task.figures.duration_p50),
    "p99.number": (task) => duration(task.figures.duration_p99),
    "Last ended.number": (task) => time(task.figures.last_ended_at),
  };
  return [
    heading("Tasks", found.length > 0 && basis(found[0])),
    h(
      "section.card",
      nameFilter("tasks", "Text in the name", query.text),
      total ? table(found, (task) => task.name, columns) : empty("search", "No tasks match"),
    ),
    total > found.length &&
      h(
        "p.quiet",
        `These are the first ${found.length} of ${count(total)}. Search for the others.`,
      ),
  ];
}
