"""A worker or a template that sends the master nonsense ends only itself."""

import pytest

from tests.rig import outcomes, until

CATALOG = {"workers": 1, "tasks": {"once": {"call": "tasks:evaluate", "on_crash": "fail"}}}
FORGE = """
import marshal, math
from workerd.protocol import wire
job, now = workerd.current_job(), time.monotonic()
def send(kind, body=b"", started=now, ended=now):
    job._link.send(getattr(wire, kind), job._seq, body, started, ended)
{}
time.sleep(600)
"""
# A preloaded module runs in the template, which has its socket to the master open.
IN_THE_TEMPLATE = """
import gc, marshal, time
from workerd.protocol import wire

[forker] = [each for each in gc.get_objects() if type(each).__name__ == "_Forker"]
forker._master.sendall({})
time.sleep(600)
"""


@pytest.mark.parametrize(
    "forgery",
    [
        "send('LOADED', marshal.dumps(([], {}, [], {}, True, {})))",
        "send('LOADED', b'[1, 2, 3, 4, 5, 6]')",
        """send('LOADED', b'[[], {"no place": {}}, [], {}, true, {}]')""",
        """send('LOADED', b'[[], {"a": {"b": ' + b'[' * 100_000)""",
        """send('BACKGROUND', b'["self"]')""",
        "send('SUSPEND', b'[]')",
        """send('STEP', b'[0, ["read", 1, %d]]' % 10**30)""",
        "send('FAILED', b'{')",
    ],
)
def test_malformed_frame_costs_its_worker_and_no_other_job(shared, forgery):
    assert outcomes(shared.run("once", FORGE.format(forgery))) == ["crash"]
    assert outcomes(shared.run("echo")) == ["succeeded"]


@pytest.mark.parametrize(
    "forgery",
    [
        "wire.with_length(marshal.dumps(('forked', 1, 0)))",
        "wire.message_for_master('forked', 10**30, 0)",
        "wire.LENGTH.pack(1 << 30) + bytes(1000)",
    ],
)
def test_malformed_message_costs_its_template_and_no_other_pool(site, forgery):
    (site.folder / "odd.py").write_text(IN_THE_TEMPLATE.format(forgery))
    tasks = {"odd": {"call": "odd:run", "pool": "odd"}}
    site.start(tasks, workers=1, pools={"odd": {"size": 1, "preload": True}})
    assert outcomes(site.run("echo")) == ["succeeded"]
    until(lambda: "forks workers sent a malformed message" in site.log())
