import { h } from "../dom.js";
import { count, duration, plural, size } from "../format.js";
import {
  badge,
  card,
  heading,
  jobLink,
  jobsUrl,
  meter,
  processList,
  quiet,
  table,
  time,
} from "../parts.js";

const OWN_POOL = "workerd";

export const workerTable = (workers) =>
  table(workers, (worker) => worker.pid, {
    "Process.lead": (worker) => String(worker.pid),
    State: (worker) => badge(worker.state),
    Pool: ({ pool, runs }) => [pool, runs !== "plain" && quiet(` · ${runs}`)],
    Task: ({ task }) => task && h("a", { href: jobsUrl({ task }) }, task),
    "Job.wide": ({ job, running }) =>
      job && [jobLink(job), running > 1 && quiet(` and ${count(running - 1)} more`)],
    "For.number": (worker) => duration(worker.seconds),
    "Jobs done.number": (worker) => count(worker.jobs_done),
    "Memory.number": (worker) => size(worker.memory),
  });

const poolTable = (pools) =>
  table(
    Object.entries(pools).map(([name, pool]) => ({ name, ...pool })),
    (pool) => pool.name,
    {
      "Pool.lead": ({ name }) => [name, name === OWN_POOL && h("small", "built-ins and callbacks")],
      State: (pool) => badge(pool.problem ? "broken" : "ok"),
      "In use.wide": ({ busy, max }) =>
        h("span.gauge", meter(busy, max, "Workers that are busy"), `${count(busy)} busy`),
      "Workers.number": (pool) => count(pool.workers),
      "Size.number": ({ min, max }) => (min === max ? count(max) : `${min} to ${count(max)}`),
    },
  );

const backgroundTable = (background) =>
  table(background, (left) => left.job, {
    "Job.lead": (left) => [left.task, h("small", jobLink(left.job))],
    Pool: (left) => left.pool,
    "For.number": (left) => duration(left.seconds),
    "Processes.prose": (left) => processList(left.processes),
  });

const cards = (host, aside) => [
  card(
    host.host,
    aside,
    poolTable(host.pools),
    host.workers.length > 0 && workerTable(host.workers),
  ),
  host.background.length > 0 &&
    card(`Left running on ${host.host}`, null, backgroundTable(host.background)),
];

export async function workers({ status }) {
  const others = status.hosts.filter(
    (host) => host.host !== status.host || host.pid !== status.pid,
  );
  const wanted = `${plural(status.workers_target, "worker")} wanted; master ${status.pid}`;
  return [
    heading("Workers", "Each pool, its processes, and the jobs that they run."),
    cards(status, quiet(wanted)),
    others.map((host) =>
      cards(host, h("span", quiet("seen ", time(host.seen_at), " "), badge(host.state))),
    ),
  ];
}
