// On a job's page: its steps on a time line, and the form that sends it a signal.

import { perform } from "../actions.js";
import { jobPath, path, post } from "../api.js";
import { h, svg } from "../dom.js";
import { absolute, count, duration, NONE, now, plural, printed, size } from "../format.js";
import { indented, inOneLine } from "../json.js";
import { badge, card, jobLink, jobsUrl, quiet, table, time, toneOf, UNENDED } from "../parts.js";

const SHORT_VALUE = 80; // characters
const LEAST_WIDTH = 2; // per cent, so that an instant step shows

const nameOf = (step) => (step.count > 1 ? `${step.name} #${step.count}` : step.name);

function spanOf(step, end) {
  const start = Date.parse(step.started_at);
  return [start, Math.max(step.finished_at ? Date.parse(step.finished_at) : end, start)];
}

function bar(step, [start, end], [first, last]) {
  const share = (milliseconds) => (100 * milliseconds) / Math.max(last - first, 1);
  const width = Math.max(share(end - start), LEAST_WIDTH);
  const x = Math.min(share(start - first), 100 - width);
  return [
    svg(
      `svg.span.${toneOf(step.state)}`,
      { role: "img", "aria-label": `Started ${absolute(step.started_at)}` },
      svg("rect", { x: `${x}%`, width: `${width}%`, height: "100%", rx: 2 }),
    ),
    h("small", end > start ? duration((end - start) / 1000) : "under 1 ms", " · ", time(step.started_at)),
  ];
}

function value({ value: text, value_omitted, error, until }) {
  if (error) return h("span.lines.error", printed(error));
  if (until) return ["ends ", time(until), h("small", absolute(until))];
  if (value_omitted) return quiet(`${size(value_omitted)}, too large to show`);
  if (text === "null") return quiet(NONE);
  const line = inOneLine(text);
  if (line.length <= SHORT_VALUE) return h("code", line);
  const start = h("code", `${line.slice(0, SHORT_VALUE)}…`);
  return h("details", h("summary", start), h("pre", { tabindex: 0 }, indented(text)));
}

function children({ parent, counts, jobs }) {
  const links = Object.entries(counts).map(([state, number]) =>
    h("a", { href: jobsUrl({ parent, state }) }, `${count(number)} ${state}`),
  );
  const rows = jobs.map(({ id, task, state }) =>
    h("li", { "data-key": id }, badge(state), quiet(task), jobLink(id)),
  );
  return h("details", h("summary", "Children: ", h("span.counts", links)), h("ul.children", rows));
}

export function timeLine({ steps, earlier_steps, finished_at }) {
  const end = finished_at ? Date.parse(finished_at) : now();
  const spans = new Map(steps.map((step) => [step, spanOf(step, end)]));
  const moments = [...spans.values()].flat();
  const whole = [Math.min(...moments), Math.max(...moments)];
  return card(
    "Steps",
    earlier_steps > 0 && quiet(`the last ${count(steps.length)}, after ${count(earlier_steps)} more`),
    table(steps, (step) => `${step.kind} ${nameOf(step)} ${step.started_at}`, {
      "Step.lead.step": (step) => [nameOf(step), h("small", step.kind)],
      State: (step) => badge(step.state.replace("_", " ")),
      "When.double": (step) => bar(step, spans.get(step), whole),
      "Value.prose": (step) => [value(step), step.children && children(step.children)],
    }),
  );
}

/** The children of all its gathers, by state. */
export function gatheredCounts(steps) {
  const counts = {};
  for (const [state, number] of steps.flatMap((step) => Object.entries(step.children?.counts ?? {}))) {
    counts[state] = (counts[state] ?? 0) + number;
  }
  return counts;
}

function signalForm(context, { id, steps }) {
  const key = "Send signal";
  function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const { name, value: typed } = Object.fromEntries(new FormData(form));
    perform(context, key, async () => {
      await post(jobPath(id) + path`/signals/${name}`, {}, typed);
      form.reset(); // with no name, a second click sends nothing
      return `Sent the signal ${name}.`;
    });
  }
  const awaited = steps.filter((step) => step.kind === "signal" && step.state === "waiting");
  const names = [...new Set(awaited.map((step) => step.name))];
  const name = { name: "name", list: "awaited", required: true, maxlength: 200, autocomplete: "off" };
  return h(
    "form.submit",
    { onsubmit },
    h("label.field", "Signal", h("input", { ...name, placeholder: names[0] })),
    h("datalist", { id: "awaited" }, names.map((each) => h("option", { value: each }))),
    h("label.field", "Value, as JSON", h("input", { name: "value", placeholder: "null", autocomplete: "off" })),
    h("div.actions.whole", h("button.primary", { "data-action": key }, key)),
  );
}

/** Only for a job that has shown itself to be a workflow, or has been sent a signal. */
export function signals(context, job) {
  const { steps, signals: unused, state } = job;
  const maySend = UNENDED.includes(state) && context.access.rights.includes("operate");
  if (!unused.length && !(maySend && steps.length)) return null;
  return card(
    "Signals",
    unused.length > 0 && quiet(`${plural(unused.length, "signal")} not used`),
    maySend && signalForm(context, job),
    unused.length > 0 &&
      table(unused, (each) => `${each.name} ${each.sent_at}`, {
        "Signal.lead": (each) => each.name,
        Sent: (each) => time(each.sent_at),
      }),
  );
}
