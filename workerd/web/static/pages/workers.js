import { h } from "../dom.js";
import { count, duration, plural, size } from "../format.js";
import { badge, card, heading, jobLink, jobsUrl, quiet, table, time } from "../parts.js";

export const workerTable = (workers) =>
  table(workers, (worker) => worker.pid, {
    "Process.lead": (worker) => String(worker.pid),
    State: (worker) => badge(worker.state),
    Task: ({ task }) => task && h("a", { href: jobsUrl({ task }) }, task),
    "Job.wide": ({ job, running }) =>
      job && [jobLink(job), running > 1 && quiet(` and ${count(running - 1)} more`)],
    "For.number": (worker) => duration(worker.seconds),
    "Jobs done.number": (worker) => count(worker.jobs_done),
    "Memory.number": (worker) => size(worker.memory),
  });

export async function workers({ status }) {
  const others = status.hosts.filter(
    (host) => host.host !== status.host || host.pid !== status.pid,
  );
  const wanted = `${plural(status.workers_target, "worker")} wanted; master ${status.pid}`;
  return [
    heading("Workers", "Each process, and the job that it runs."),
    card(status.host, quiet(wanted), workerTable(status.workers)),
    others.map((host) =>
      card(
        host.host,
        h("span", quiet("seen ", time(host.seen_at), " "), badge(host.state)),
        workerTable(host.workers),
      ),
    ),
  ];
}
