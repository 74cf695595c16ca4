import json

from tests.manual import follow, shell


def test_celery_page_does_what_it_shows(site):
    assert follow("from-celery.md", site)


def test_python_page_works_with_the_real_opentelemetry(site):
    assert follow("python.md", site)
    site.cli("stop")
    site.configure(discover=["shop", "tracing"], workers=1)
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
