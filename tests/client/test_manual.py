import gzip
import http.server
import json
import queue
import threading

import pytest

from tests.manual import follow, shell


@pytest.mark.parametrize("page", ["from-celery.md", "safe-tasks.md"])
def test_page_does_what_it_shows(site, page):
    assert follow(page, site)


@pytest.fixture
def sentry():
    """Stands in for Sentry's server: its DSN, and the bodies that it is sent."""
    bodies = queue.SimpleQueue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            bodies.put(gzip.decompress(body))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://key@127.0.0.1:{server.server_port}/1", bodies
        server.shutdown()


def test_python_page_works_with_the_real_opentelemetry_and_sentry(site, sentry):
    assert follow("python.md", site)
    site.cli("stop")
    dsn, bodies = sentry
    site.configure(discover=["shop", "tracing", "reporting"], env={"SENTRY_DSN": dsn}, workers=1)
    site.start()
    (site.folder / "traced.py").write_text(
        "import tracing, workerd\n"
        "with tracing.tracer.start_as_current_span('request') as span:\n"
        "    id = workerd.Client().submit('boom', ['no luck']).id\n"
        "print(id, f'{span.context.trace_id:#034x} {span.context.span_id:#018x}')"
    )
    id, trace_id, span_id = shell("python traced.py", site).split()
    assert site.wait(id)["state"] == "failed"
    span = json.loads(site.output(id))
    assert (span["context"]["trace_id"], span["parent_id"]) == (trace_id, span_id)
    assert (span["name"], span["status"]["status_code"]) == ("boom", "ERROR")
    event = json.loads(bodies.get(timeout=30).splitlines()[2])
    assert event["tags"] == {"task": "boom", "job": id}
    assert event["exception"]["values"][0]["value"] == "no luck"
