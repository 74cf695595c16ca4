"""A workflow's page, in real Chromium."""

from contextlib import closing

from playwright.sync_api import expect

from tests.steps.rig import waiting
from tests.system.browser import MISFITS, Dashboard, chromium
from tests.system.shop import HTML, LONG, api_of

ORDER = f"""
import workerd

def order():
    job = workerd.current_job()
    job.step({HTML!r}, lambda: [2**63 - 1, 1.0])
    job.step({LONG!r}, lambda: {{"note": {HTML!r} * 5}})
    job.gather("labels", [{{"task": "echo", "args": 1}}, {{"task": "boom"}}], return_failures=True)
    return job.wait_for("is/approved", timeout="7d")
"""


def test_operator_reads_the_steps_and_sends_the_signal_once(site):
    (site.folder / "orders.py").write_text(ORDER)
    api = api_of(site).start({"order": {"call": "orders:order"}})
    waiting(site, site.submit("order", id="order-1"), "approved")
    with chromium() as browser, closing(Dashboard(browser, f"{api.url}/ops")) as dash:
        page = dash.sign_in().visit("jobs/order-1").page
        steps = page.locator('[data-key="Steps"] tbody tr')
        expect(steps).to_contain_text([f"[{2**63 - 1},1.0]", LONG, "1 failed", "ends in "])
        expect(steps.first).to_contain_text(HTML)
        for summary in page.locator('[data-key="Steps"] summary').all():
            summary.press("Enter")
        expect(dash.link("order-1@gather:labels@2")).to_be_visible()
        for width in (360, 1280):
            assert dash.resize(width).page.evaluate(MISFITS) == []
        page.get_by_label("Signal", exact=True).fill("is/approved")
        page.get_by_label("Value, as JSON").fill("yes")
        dash.press("Send signal")
        expect(dash.text("the body must be the signal's value")).to_be_visible()
        page.get_by_label("Value, as JSON").fill('{"by": "ann"}')
        dash.press("Send signal")
        job = site.wait("order-1")
        assert (job["result"], job["signals"]) == ({"by": "ann"}, [])
        dash.wait_for(dash.region("Result"))
        expect(dash.button("Send signal")).to_have_count(0)
