"""Answer one HTTP request for `/metrics` or `/healthz`."""

import socket
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from workerd.core.activity import BUCKETS
from workerd.core.errors import printable
from workerd.master.monitoring.metrics import Histogram, MetricDefinition, Metrics

_BOUNDS = (*map(str, BUCKETS), "+Inf")
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class _Collector(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        yield from ProcessCollector(registry=None).collect()
        for source in self._metrics.sources:
            yield from map(_convert, source())


def _convert(family: MetricDefinition) -> Metric:
    name = f"workerd_{family.name}"
    histograms = HistogramMetricFamily(name, family.help, labels=family.labels)
    kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
    numbers = kind(name, family.help, labels=family.labels)
    for labels, value in family.values.items():
        if isinstance(value, Histogram):
            buckets = list(zip(_BOUNDS, value.cumulative(), strict=True))
            histograms.add_metric(labels, buckets, value.total)
        else:
            numbers.add_metric(labels, value)
    return histograms if family.kind == "histogram" else numbers


def _report(health: dict[str, str]) -> tuple[int, bytes]:
    lines = [
        f"{part}: {printable(line)}\n"
        for part, problem in health.items()
        for line in problem.splitlines()
    ]
    return (503, "".join(lines).encode()) if lines else (200, b"ok\n")


def serve(client: socket.socket, metrics: Metrics, health: Callable[[], dict[str, str]]) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, generate_latest(_Collector(metrics)))
            elif path == "/healthz":
                self._answer(*_report(health()))
            else:
                self._answer(404, b"Try /metrics or /healthz.\n")

        def _answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", _TEXT_FORMAT)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            """A scrape is no event."""

    Handler(client, ("", 0), None)  # type: ignore[arg-type]
