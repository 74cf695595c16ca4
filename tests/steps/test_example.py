"""The examples of the manual's page on durable workflows."""

from tests import manual
from tests.steps.rig import listed, signal, waiting


def test_the_order_is_charged_once_and_ships_after_its_approval(site):
    manual.follow("steps.md", site)
    assert (site.folder / "orders.py").read_text() == (
        manual.DOCS / "examples/orders.py"
    ).read_text()
    assert "2 passed" in manual.shell("pytest -q -p no:cacheprovider test_orders.py", site)
    site.start().cli("submit", "fulfil", "--id", "17", "order=17", 'total="99.50"', 'parcels=["a"]')
    waiting(site, "17", "approved")
    site.kill(everything=True)
    site.cli("signal", "17", "approved", '{"by": "ann"}')
    assert site.start().wait("17")["result"] == "shipped, approved by ann"
    assert site.output("17") == "charging 99.50 for order 17\nshipping 1 parcels\n"


def test_the_shell_script_sends_one_invoice(site):
    manual.follow("steps.md", site)
    id = site.start({"invoice": {"command": ["sh", "-e", "invoice.sh"]}}).submit("invoice")
    waiting(site, id, "paid")
    signal(site, id, "paid")
    assert listed(site.wait(id)) == [("send", "succeeded"), ("paid", "succeeded")]
    assert site.output(id) == "sending the invoice\n"
