import { action } from "../actions.js";
import { path, post } from "../api.js";
import { h } from "../dom.js";
import { count, duration, NONE, plural, rateLimit } from "../format.js";
import { badge, card, countLink, empty, heading, jobsUrl, meter, quiet, table } from "../parts.js";

/** `kind` is `queue` or `schedule`. */
export function pauseButton(context, kind, name, paused) {
  const [verb, label, symbol] = paused ? ["resume", "Resume", "play"] : ["pause", "Pause", "pause"];
  return action(context, { label, symbol, subject: name }, async () => {
    await post(path`${kind}s/${name}/${verb}`);
    return `${label}d the ${kind} ${name}.`;
  });
}

function limits({ name, slots, slots_in_use, rate }) {
  if (!slots && !rate) return quiet("none");
  const gauge = () =>
    h("span.gauge", meter(slots_in_use, slots, `Slots of ${name}`), `${slots_in_use}/${slots}`);
  return [slots && gauge(), rate && h(slots ? "small" : "span", rateLimit(rate))];
}

const jobsIn = (state) => (queue) => countLink(queue.jobs[state], { queue: queue.name, state });

export function queueTable(context, more = {}) {
  if (!context.status.jobs) return empty("failures", "Unknown", "The store cannot be read.");
  return table(Object.values(context.status.queues), (queue) => queue.name, {
    "Queue.lead": ({ name }) => h("a", { href: jobsUrl({ queue: name }) }, name),
    State: (queue) => badge(queue.state),
    Limits: limits,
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
}

function tenantsCard({ name: queue, per_tenant: most, tenants, tenants_partial }) {
  const each = [most.slots && plural(most.slots, "slot"), most.rate && rateLimit(most.rate)];
  const shown = each.filter(Boolean).join(" and ");
  if (!shown && tenants.length === 0) return null;
  const link = (tenant, text, state) =>
    h("a", { href: jobsUrl({ queue, tenant: tenant.name, state }) }, text);
  const more = tenants_partial ? "+" : "";
  const busiest = table(tenants, (tenant) => tenant.name, {
    "Tenant.lead": (tenant) => link(tenant, tenant.name),
    "Queued.number": (tenant) => link(tenant, count(tenant.queued) + more, "queued"),
    "Running.number": (tenant) => link(tenant, count(tenant.running), "running"),
  });
  return card(
    `Busiest tenants of ${queue}`,
    shown && quiet(`${shown} for each`),
    tenants.length > 0 ? busiest : h("p.nothing", "No tenant has a queued or running job."),
  );
}

export async function queues(context) {
  const more = { "Waiting.number": jobsIn("waiting") };
  return [
    heading("Queues", "A paused queue still accepts jobs, and starts none."),
    h("section.card", queueTable(context, more)),
    Object.values(context.status.queues).map(tenantsCard),
  ];
}
