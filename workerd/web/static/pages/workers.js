import { h } from "../dom.js";
import { count, duration, NONE, plural, size } from "../format.js";
import {
  badge,
  banner,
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

/** This daemon first, and then the others on its store. */
export const hostsOf = (status) => [
  status,
  ...status.hosts.filter((host) => host.host !== status.host || host.pid !== status.pid),
];

export const workerTable = (workers) =>
  table(workers, (worker) => worker.pid, {
    "Process.lead": (worker) => String(worker.pid),
    State: (worker) => badge(worker.state),
    "Pool.name": ({ pool, runs }) => [pool, runs !== "plain" && quiet(` · ${runs}`)],
    "Task.name": ({ task }) => task && h("a", { href: jobsUrl({ task }) }, task),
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
      "In use.prose": ({ busy, max, problem }) => [
        h("span.gauge", meter(busy, max, "Workers that are busy"), `${count(busy)} busy`),
        problem && h("p.error", problem),
      ],
      "Workers.number": (pool) => count(pool.workers),
      "Size.number": ({ min, max }) => (min === max ? count(max) : `${min} to ${count(max)}`),
    },
  );

const backgroundTable = (background) =>
  table(background, (left) => left.job, {
    "Job.lead": (left) => [left.task, h("small", jobLink(left.job))],
    "Pool.name": (left) => left.pool,
    "For.number": (left) => duration(left.seconds),
    "Processes.prose": (left) => processList(left.processes),
  });

const deathTable = (deaths) =>
  table(deaths, (death) => `${death.pid} ${death.at}`, {
    "Process.lead": (death) => String(death.pid ?? NONE),
    "Pool.name": (death) => death.pool,
    "Cause.prose": (death) => h("span.error", death.cause),
    "Its job.double": ({ job, task }) => (job ? [jobLink(job), h("small", task)] : quiet("none")),
    "When.number": (death) => time(death.at),
  });

function hostCards(host, aside, notes) {
  const isSilent = host.state === "silent"; // so its figures are as old as its last word
  const tables = [
    Object.keys(host.pools).length > 0 && poolTable(host.pools),
    host.workers.length > 0 && workerTable(host.workers),
  ];
  return h(
    "div.page",
    { "data-key": `${host.host} ${host.pid}` },
    card(host.host, aside, notes, h(isSilent ? "div.old" : "div", tables)),
    host.background.length > 0 &&
      card(`Left running on ${host.host}`, null, backgroundTable(host.background)),
    host.deaths.length > 0 &&
      card(`Latest deaths of workers on ${host.host}`, null, deathTable(host.deaths)),
  );
}

function otherHost(host) {
  const problems = host.state === "down" ? [] : Object.entries(host.problems);
  const state = host.state === "ready" && problems.length ? "unwell" : host.state;
  return hostCards(
    host,
    h("span", quiet("seen ", time(host.seen_at), " "), badge(state)),
    problems.map(([part, problem]) => h("p.message", `${part}: ${problem}`)),
  );
}

export async function workers({ status }) {
  const wanted = `${plural(status.workers_target, "worker")} wanted; master ${status.pid}`;
  return [
    heading("Workers", "Each pool, its processes, and the jobs that they run."),
    !status.jobs && banner("wary", "Any other hosts are unknown while the store cannot be read."),
    hostCards(status, quiet(wanted)),
    hostsOf(status).slice(1).map(otherHost),
  ];
}
