import { perform } from "../actions.js";
import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { banner, card, facts, heading, jobsUrl, jobUrl, time } from "../parts.js";
import { findJobs, jobTable } from "./jobs.js";
import { basis, setting, successRate } from "./tasks.js";

const MOST_JOBS = 10;

/** The arguments go as they were typed, so that no number is rounded on the way. */
function jobOf(task, form) {
  const { args, ...fields } = Object.fromEntries(new FormData(form));
  const typed = args.trim() || "null";
  try {
    JSON.parse(typed);
  } catch (error) {
    throw new Error(`The arguments are not JSON: ${error.message}`);
  }
  const given = Object.entries(fields).filter(([, value]) => value.trim());
  const others = JSON.stringify({ task, ...Object.fromEntries(given) });
  return `${others.slice(0, -1)},"args":${typed}}`;
}

function submitForm(context, { name, takes, settings }) {
  const key = `Submit ${name}`;
  function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    perform(context, key, async () => {
      const { id } = await post("jobs", {}, jobOf(name, form));
      if (form.isConnected) location.hash = jobUrl(id);
      return `Submitted the job ${id}.`;
    });
  }
  const field = (label, field, placeholder) =>
    h("label.field", label, h("input", { name: field, placeholder, autocomplete: "off" }));
  const example = JSON.stringify(Object.fromEntries(takes.map((each) => [each, "…"])));
  const placeholder = takes.length ? example : '{"name": "value"}, [1, 2], or nothing';
  const queues = context.access.queues.map((queue) =>
    h("option", { value: queue, selected: queue === settings.queue, "data-key": queue }, queue),
  );
  return h(
    "form.submit",
    { onsubmit },
    h(
      "label.field.whole",
      "Arguments, as JSON",
      h("textarea", { name: "args", rows: 4, spellcheck: "false", placeholder }),
    ),
    h("label.field", "Queue", h("select", { name: "queue" }, queues)),
    field("Id", "id", "a new one"),
    field("Delay", "delay", "none, or 10m"),
    field("Priority", "priority", String(settings.priority ?? 0)),
    field("Tenant", "tenant", "none"),
    h("div.actions.whole", h("button.primary", { "data-action": key }, "Submit job")),
  );
}

function taskFacts({ pool, settings, figures }) {
  const written = Object.entries(settings).map(([name, value]) => [name, setting(name, value)]);
  return facts({
    Succeeded: successRate(figures),
    "Median run time": duration(figures.duration_p50),
    "p99 run time": duration(figures.duration_p99),
    "Last ended": time(figures.last_ended_at),
    pool,
    ...Object.fromEntries(written),
  });
}

export async function task(context) {
  const { id: name, status, access } = context;
  const [task, { found }] = await Promise.all([
    get(path`tasks/${name}`),
    findJobs(context, { task: name }, MOST_JOBS),
  ]);
  const form =
    task.settings.submit === false
      ? h("p.nothing", "Only schedules and the workerd command may start it.")
      : submitForm(context, task);
  const all = h("a", { href: jobsUrl({ task: name }) }, "All jobs");
  return [
    heading(name, [h("code", task.runs), ` · ${basis(task)}`]),
    Object.hasOwn(status.missing_code, name) &&
      banner("bad", `It cannot run on ${status.host}: ${status.missing_code[name]}`),
    h(
      "div.job",
      h(
        "div.page",
        access.rights.includes("submit") && card("Submit a job", null, form),
        card(
          "Newest jobs",
          all,
          found.length ? jobTable(found) : h("p.nothing", "There are none."),
        ),
      ),
      taskFacts(task),
    ),
  ];
}
