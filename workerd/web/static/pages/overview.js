import { get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { compact, count, duration, NONE, plural } from "../format.js";
import { card, heading, jobsUrl } from "../parts.js";
import { queueTable } from "./queues.js";
import { workerTable } from "./workers.js";

const SPANS = { "1m": 60, "5m": 300, "15m": 900, "1h": 3600 };
const MOST_WORKERS = 8;

const rate = (value) => (value === null ? NONE : `${compact(value)}/s`);

const figure = (tone, label, value, note, href) =>
  h(`a.card.figure.${tone}`, { href }, h("span", label), h("strong", value), h("small", note));

function figures({ jobs, queues, workers }) {
  const busy = workers.filter((worker) => worker.state === "busy").length;
  const oldest = Math.max(0, ...Object.values(queues).map((queue) => queue.oldest_seconds));
  const of = (state, tone, label, note) =>
    figure(tone, label, jobs ? count(jobs[state]) : NONE, note, jobsUrl({ state }));
  return h(
    "div.figures",
    of("running", "live", "Running", `${busy} of ${plural(workers.length, "worker")} busy`),
    of("queued", "calm", "Queued", oldest ? `oldest ${duration(oldest)}` : "nothing in line"),
    of("scheduled", "wary", "Scheduled", `and ${count(jobs?.waiting)} waiting on jobs`),
    of("succeeded", "good", "Succeeded", "within retention"),
    figure("bad", "Failed", jobs ? count(jobs.failed) : NONE, "see by error", "#/failures"),
  );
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
  return [
    heading("Overview", null, h("nav.tabs", { "aria-label": "Time span" }, spans)),
    figures(status),
    charts(await get("activity", { span }), SPANS[span]),
    card("Queues", all("queues"), queueTable(context)),
    card("Workers", all("workers"), workerTable(status.workers.slice(0, MOST_WORKERS))),
  ];
}
