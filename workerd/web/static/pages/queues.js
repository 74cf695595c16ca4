import { action } from "../actions.js";
import { path, post } from "../api.js";
import { h } from "../dom.js";
import { compact, duration, NONE } from "../format.js";
import { badge, countLink, heading, jobsUrl, meter, quiet, table } from "../parts.js";

/** `kind` is `queue` or `schedule`. */
export function pauseButton(context, kind, name, paused) {
  const [verb, label, symbol] = paused ? ["resume", "Resume", "play"] : ["pause", "Pause", "pause"];
  return action(context, { label, symbol, subject: name }, async () => {
    await post(path`${kind}s/${name}/${verb}`);
    return `${label}d the ${kind} ${name}.`;
  });
}

function slots({ name, slots, slots_in_use }) {
  if (!slots) return quiet("no limit");
  return h(
    "span.gauge",
    meter(slots_in_use, slots, `Slots of ${name}`),
    `${slots_in_use}/${slots}`,
  );
}

function rate(perSecond) {
  if (!perSecond) return quiet(NONE);
  return perSecond < 1 ? `${compact(perSecond * 60)}/min` : `${compact(perSecond)}/s`;
}

const jobsIn = (state) => (queue) => countLink(queue.jobs[state], { queue: queue.name, state });

export const queueTable = (context, more = {}) =>
  table(Object.values(context.status.queues), (queue) => queue.name, {
    "Queue.lead": ({ name }) => h("a", { href: jobsUrl({ queue: name }) }, name),
    State: (queue) => badge(queue.state),
    Slots: slots,
    "Queued.number": jobsIn("queued"),
    "Oldest.number": (queue) =>
      queue.oldest_seconds ? duration(queue.oldest_seconds) : quiet(NONE),
    "Running.number": jobsIn("running"),
    "Scheduled.number": jobsIn("scheduled"), // where jobs are while they fail and are retried
    ...more,
    "Succeeded.number": jobsIn("succeeded"),
    "Failed.number": jobsIn("failed"),
    "Actions.buttons": ({ name, state }) => pauseButton(context, "queue", name, state === "paused"),
  });

export async function queues(context) {
  const more = {
    "Waiting.number": jobsIn("waiting"),
    "Rate limit.number": (queue) => rate(queue.rate),
  };
  return [
    heading("Queues", "A paused queue still accepts jobs, and starts none."),
    h("section.card", queueTable(context, more)),
  ];
}
