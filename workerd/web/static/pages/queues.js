import { action } from "../actions.js";
import { path, post } from "../api.js";
import { h } from "../dom.js";
import { compact, count, duration, NONE, plural } from "../format.js";
import { badge, card, countLink, heading, jobsUrl, meter, quiet, table } from "../parts.js";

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

function tenantsCard({ name: queue, per_tenant: limits, tenants, tenants_partial }) {
  const each = [limits.slots && plural(limits.slots, "slot"), limits.rate && rate(limits.rate)];
  const shown = each.filter(Boolean).join(" and ");
  if (!shown && tenants.length === 0) return null;
  const link = (tenant, text, state) =>
    h("a", { href: jobsUrl({ queue, tenant: tenant.name, state }) }, text);
  const more = tenants_partial ? "+" : "";
  const busiest = table(tenants, (tenant) => tenant.name, {
    "Tenant.prose": (tenant) => link(tenant, tenant.name),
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
  const more = {
    "Waiting.number": jobsIn("waiting"),
    "Rate limit.number": (queue) => rate(queue.rate),
  };
  return [
    heading("Queues", "A paused queue still accepts jobs, and starts none."),
    h("section.card", queueTable(context, more)),
    Object.values(context.status.queues).map(tenantsCard),
  ];
}
