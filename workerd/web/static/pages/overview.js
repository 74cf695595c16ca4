import { get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { capital, compact, count, duration, NONE, now, plural, relative } from "../format.js";
import { banner, card, heading, jobsUrl, quiet } from "../parts.js";
import { queueTable } from "./queues.js";
import { hostsOf, workerTable } from "./workers.js";

const SPANS = { "1m": 60, "5m": 300, "15m": 900, "1h": 3600 };
const MOST_WORKERS = 8;
const LATELY = 900; // seconds

const rate = (value) => (value === null ? NONE : `${compact(value)}/s`);

const figure = (tone, label, value, note, href) =>
  h(`a.card.figure.${tone}`, { href }, h("span", label), h("strong", value), h("small", note));

function figures(status) {
  const { jobs, queues } = status;
  const workers = hostsOf(status).flatMap((host) => host.workers);
  const busy = workers.filter((worker) => worker.state === "busy").length;
  const oldest = Math.max(0, ...Object.values(queues).map((queue) => queue.oldest_seconds));
  const line = oldest ? `oldest ${duration(oldest)}` : "all given to workers";
  const of = (state, tone, note, href = jobsUrl({ state })) =>
    figure(tone, capital(state), count(jobs?.[state]), jobs ? note : "unknown", href);
  return h(
    "div.figures",
    of("running", "live", `${busy} of ${plural(workers.length, "worker")} busy`),
    of("queued", "calm", jobs?.queued ? line : "nothing in line"),
    of("scheduled", "wary", `and ${count(jobs?.waiting)} waiting`),
    of("succeeded", "good", "within retention"),
    of("failed", "bad", "see by error", "#/failures"),
  );
}

function warnings(status) {
  const hosts = hostsOf(status);
  const deaths = hosts
    .flatMap((host) => host.deaths)
    .filter((death) => Date.parse(death.at) > now() - LATELY * 1000)
    .sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
  // This host's own problems are above every page.
  const words = hosts.slice(1).flatMap(({ host, state, problems }) => {
    if (["down", "silent"].includes(state)) return `The host ${host} is ${state}.`;
    return Object.keys(problems).length ? `The host ${host} has a problem.` : [];
  });
  if (deaths.length) {
    const [{ pid, cause, at }] = deaths;
    const others = deaths.length > 1 ? ", and others died lately too" : "";
    words.push(`The worker ${pid} ${cause} (${relative(at)})${others}.`);
  }
  const link = h("a", { href: "#/workers" }, "See the workers");
  return words.length > 0 && banner("wary", words.join(" "), " ", link);
}

function charts(points, span) {
  const latency = (title, name) =>
    chart({
      title,
      points,
      span,
      format: duration,
      least: 0.001,
      series: [
        { key: `${name}_p99`, label: "p99", tone: "wary" },
        { key: `${name}_p50`, label: "Median", tone: "calm" },
      ],
    });
  const series = [
    { key: "succeeded", label: "Succeeded", tone: "good" },
    { key: "failed", label: "Failed", tone: "bad" },
  ];
  return h(
    "div.charts",
    chart({ title: "Throughput", points, span, series, format: rate, least: 1 }),
    latency("Run time", "duration"),
    latency("Wait to start", "wait"),
  );
}

export async function overview(context) {
  const { status, query } = context;
  const span = Object.hasOwn(SPANS, query.span) ? query.span : "5m";
  const spans = Object.keys(SPANS).map((each) =>
    h("a", { href: `#/overview?span=${each}`, "aria-current": each === span && "true" }, each),
  );
  const all = (page) => h("a", { href: `#/${page}` }, `All ${page}`);
  const workers = status.workers.slice(0, MOST_WORKERS);
  const cut = `${workers.length} of ${count(status.workers.length)}`;
  const note = workers.length < status.workers.length && quiet(cut);
  const isShared = hostsOf(status).length > 1;
  return [
    heading(
      "Overview",
      isShared && `The charts and the workers are those of ${status.host}.`,
      h("nav.tabs", { "aria-label": "Time span" }, spans),
    ),
    warnings(status),
    figures(status),
    charts(await get("activity", { span }), SPANS[span]),
    card("Queues", all("queues"), queueTable(context)),
    card("Workers", h("div.actions", note, all("workers")), workerTable(workers)),
  ];
}
