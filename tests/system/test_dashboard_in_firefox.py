"""The dashboard in Debian's Firefox."""

import os
import signal
from contextlib import closing

from tests.rig import until
from tests.system.browser import IS_SETTLED, MISFITS, PRELUDE
from tests.system.firefox import Firefox
from tests.system.shop import api_of, crowd
from tests.web.rig import TOKEN


def test_firefox_shows_every_page_acts_once_and_warns_of_a_stall(site, tmp_path):
    def visit(address):
        firefox.evaluate(f"location.hash = '#/{address}'")
        until(lambda: firefox.evaluate(IS_SETTLED))

    def click(selector):
        firefox.evaluate("advance(500)")  # a gesture of its own
        firefox.click(*firefox.find(selector))

    with closing(Firefox(tmp_path / "profile")) as firefox:
        api = api_of(site)
        addresses = crowd(api)  # while Firefox starts
        firefox.open(f"{api.url}/ops/", PRELUDE)
        click("input[type=password]")
        firefox.type(f"{TOKEN}\n")
        firefox.find("main .content")
        for width in (360, 1280):
            firefox.resize(width)
            for address in addresses:
                visit(address)
                assert firefox.evaluate(MISFITS) == [], (width, address)

        visit("queues")
        click("[aria-label='Pause mail']")
        firefox.click(*firefox.find("[aria-label='Resume mail']:not([aria-busy])"))
        assert firefox.evaluate("document.querySelector('[aria-busy]')") is None
        assert api.get("/status").json["queues"]["mail"]["state"] == "paused"

        visit("jobs?state=queued")
        click("[aria-label='Cancel all']")
        click("dialog .primary:enabled")
        site.wait_for_count(60, "cancelled")
        firefox.find(".empty")

        os.kill(site.process.pid, signal.SIGSTOP)
        firefox.evaluate("advance(2000), advance(4000)")
        firefox.find(".trouble")
        assert firefox.faults == []
