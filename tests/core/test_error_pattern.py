import pytest

from workerd.core.error_pattern import error_pattern

EXIT = "backup exited with status 1: "
ONE_CAUSE = [
    ("ValueError: cannot mail ann@example.org", "ValueError: cannot mail bo.b+x@mail.example.com"),
    ("LookupError: no order 7", "LookupError: no order 9f3c-77", "LookupError: no order 503"),
    ("LookupError: no user 'ann'", "LookupError: no user 'Bo Li'", 'LookupError: no user "x"'),
    (
        "FileNotFoundError: [Errno 2] No such file or directory: '/srv/a.png'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'b'",
    ),
    ("OSError: cannot read /srv/in/a", "OSError: cannot read report.pdf"),
    (
        "HTTPError: 503 Server Error: Service Unavailable for url: https://a.example/ann?x=y",
        "HTTPError: 503 Server Error: Service Unavailable for url: https://b.example/bo",
    ),
    ("KeyError: 17", "KeyError: 404"),
    ("ValueError: 'ann'", "ValueError: 'bo'"),
    ("Error: ids 1, 2, 3 are gone", "Error: ids 4 are gone"),
    ("Error: Key (name)=(Ann) exists\nSQL: a", "Error: Key (name)=(Bo Li) exists\nSQL: b"),
    ("Error: closed on Mon, 4 Jan 2027", "Error: closed on Tue, 2 Feb 2027"),
    ("Error: can't bill 4, it's late", "Error: can't bill 5, it's late"),
    (f"{EXIT}copied 1\ncopied 2\ndisk full", f"{EXIT}copied 900\ndisk full"),
    (f"{EXIT}INFO at ann\n\x1b[31mdisk full\x1b[0m", f"{EXIT}INFO at bo\ndisk full"),
]
OTHER_CAUSES = [
    (f"{EXIT}disk full\nbackup failed", f"{EXIT}permission denied\nbackup failed"),
    (f"{EXIT}/{'a/' * 200}b: disk full", f"{EXIT}/{'a/' * 200}b: permission denied"),
    ("backup exited with status 1", "backup exited with status 2"),
    (
        f"{EXIT}the URL returned error: 503",
        f"{EXIT}the URL returned error: 401",
    ),
    ("RuntimeError: HTTP 503", "RuntimeError: HTTP 401"),
    ("RuntimeError: HTTP/1.1 503", "RuntimeError: HTTP/1.1 401"),
    ("HTTPError: 503", "HTTPError: 401"),
    ("ClientResponseError: 503, url='a'", "ClientResponseError: 401, url='a'"),
    ("Error: status=503 from crm", "Error: status=401 from crm"),
    ('ConnectionError: "a.example" answered 503', 'ConnectionError: "a.example" answered 401'),
    ("Error: Server error '502 Bad Gateway' for 'a'", "Error: Server error '500 Oops' for 'a'"),
    ("KeyError: 'email'", "KeyError: 'name'"),
    ("AttributeError: 'A' has no attribute 'x'", "AttributeError: 'A' has no attribute 'y'"),
    ('Error: {"error": "disk full"}', 'Error: {"error": "permission denied"}'),
    ("ValueError: 'disk full'", "ValueError: 'permission denied'"),
    ("Error: it failed:\n  disk full", "Error: it failed:\n  permission denied"),
    ("Http404: gone", "Http410: gone"),
]


def patterns(messages):
    return {error_pattern("exit" if "exited" in each else "exception", each) for each in messages}


@pytest.mark.parametrize("messages", ONE_CAUSE)
def test_errors_that_differ_in_a_jobs_data_have_one_pattern(messages):
    assert len(patterns(messages)) == 1


@pytest.mark.parametrize("messages", OTHER_CAUSES)
def test_errors_with_other_causes_have_other_patterns(messages):
    assert len(patterns(messages)) == len(messages)


def test_jobs_that_failed_for_their_dependencies_are_not_told_apart_by_ids():
    message = "it waited for job ann, which ended as failed"
    assert error_pattern("dependency", message) == "it waited for job …, which ended as failed"
