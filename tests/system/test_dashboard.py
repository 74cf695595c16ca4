"""The dashboard in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.rig import outcomes, until
from tests.web.rig import READ_TOKEN, SUBMIT_TOKEN, TOKEN, Api

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
HTML = "<img src=x onerror=alert(1)><script>alert(2)</script>"
PAGES = ("overview", "jobs", "failures", "queues", "workers", "schedules", "rejected")
SHOP = """
import os

def greet(name, order):
    print("greeting", name)
    if not os.path.exists("mended"):
        raise ValueError(f"cannot greet {name}")
    return name
"""
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def api(site):
    (site.folder / "shop.py").write_text(SHOP)
    return Api(site, prefix="/ops").start(
        {"greet": {"call": "shop:greet"}, "multi": {"builtin": "multi"}},
        queues={"mail": {"slots": 2}},
        schedules={"yearly": {"task": "mark", "args": "tick", "cron": "0 0 1 1 *"}},
    )


@pytest.fixture
def page(browser, api):
    """Any script error, breach of the policy, alert or request elsewhere fails the test."""
    context, faults = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(f"{api.url}/ops") or faults.append(sent))
    page.goto(f"{api.url}/ops")
    yield page
    context.close()
    assert faults == []


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def visit(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name, ignore_case=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def test_operator_finds_a_failed_job_with_html_reads_its_traceback_and_retries_it(api, page):
    site = api.site
    site.run("greet", {"name": HTML, "order": 2**63 - 1}, id="order-1")
    site.run("boom")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not in the daemon's token file")
    sign_in(page)
    visit(page, "Jobs")
    page.get_by_role("link", name="Failed").click()
    page.get_by_label("Text", exact=True).fill("<img src")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="order-1").click()
    arguments = page.get_by_role("region", name="Arguments")
    expect(arguments).to_contain_text(f'"name": "{HTML}", "order": {2**63 - 1}')
    traceback = page.get_by_role("region", name="Traceback", exact=True)
    expect(traceback).to_contain_text('shop.py", line 7, in greet')
    expect(traceback).to_contain_text(f"ValueError: cannot greet {HTML}")
    assert page.locator("main img, main script").count() == 0
    (site.folder / "mended").touch()
    press(page, "Retry")
    expect(page.get_by_role("region", name="Result")).to_contain_text(HTML)
    assert outcomes(site.show("order-1")) == ["failed", "succeeded"]


def test_keyboard_alone_follows_a_running_job_and_cancels_it(api, page):
    code = (
        "print('first', flush=True); workerd.current_job().progress(1, 4)\n"
        "while not os.path.exists('gate'): time.sleep(0.01)\n"
        "print('second', flush=True); time.sleep(100)"
    )
    api.site.wait(api.site.submit("evaluate", code, id="long"), "running")
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.get_by_role("link", name="long")).to_be_visible()
    page.keyboard.type("/long\n")
    expect(page.get_by_text("1 of 4")).to_be_visible()
    cancel = page.get_by_role("button", name="Cancel job")
    page.keyboard.press("Tab"), page.keyboard.press("Tab")
    api.site.release()
    expect(page.get_by_role("region", name="Log")).to_have_text("first\nsecond\n")
    expect(cancel).to_be_focused()  # still, after the update
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def test_buttons_act_on_groups_filters_queues_schedules_and_files(api, page):
    site = api.site
    greetings = [site.run("greet", [f"guest {n}", n])["id"] for n in range(3)]
    other = site.run("boom")["id"]
    site.reason(site.drop({"task": "late", "id": "late"}, "late.json").name)
    sign_in(page)
    visit(page, "Queues")
    press(page, "Pause mail")
    expect(page.get_by_role("button", name="Resume mail")).to_be_visible()
    api.post("/jobs", [{"task": "echo", "queue": "mail"}] * 60)
    page.get_by_role("link", name="60").click()
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    press(page, "Cancel all"), confirm(page, "Go back")
    assert site.counts()["cancelled"] == 0
    press(page, "Cancel all"), confirm(page, "Cancel all")
    expect(page.get_by_text("Cancelled 60 jobs.")).to_be_visible()
    visit(page, "Failures")
    (site.folder / "mended").touch()
    press(page, f"Retry all like {greetings[-1]}"), confirm(page, "Retry all")
    site.wait_for_count(3)
    assert site.show(other)["attempts"] == 1
    visit(page, "Schedules")
    press(page, "Run now yearly")
    until(lambda: site.lines() == ["tick"])
    (site.rejected / "late.json").write_text('{"task": "echo", "id": "late"}')
    visit(page, "Rejected")
    press(page, "Take in again late.json")
    assert site.wait("late")["state"] == "succeeded"


def test_a_busy_tenant_is_named_as_text_and_its_jobs_are_found_and_cancelled(api, page):
    site, odd = api.site, f" {HTML}&state=failed{'x' * 100}"
    site.configure(queues={"mail": {"per_tenant": {"slots": 3, "rate": "5/s"}}}).ask("reload")
    site.ask("pause", queue="mail", paused=True)
    api.post("/jobs", [{"task": "echo", "queue": "mail", "tenant": t} for t in (odd, odd, 7)])
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page)
    visit(page, "Queues")
    expect(page.get_by_text("3 slots and 5/s for each")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("link", name=odd.strip()).click()
    expect(page.get_by_role("link", name="echo", exact=True)).to_have_count(2)
    press(page, "Cancel all"), confirm(page, "Cancel all")
    expect(page.get_by_text("Cancelled 2 jobs.")).to_be_visible()
    page.locator("a.chip").click()
    page.get_by_label("Tenant").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="echo", exact=True).click()
    expect(page.locator(".facts").get_by_role("link", name="7", exact=True)).to_be_visible()


def test_every_page_fits_a_phone_keeps_text_as_text_and_offers_a_reader_no_action(api, page):
    site = api.site
    site.run("multi", [{"task": "greet", "args": [HTML + "x" * 300, 1]}], id="f" * 190)
    site.reason(site.drop({"task": HTML}, "<img src=x>.json").name)
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, SUBMIT_TOKEN)
    expect(page.get_by_role("alert")).to_contain_text("only submit")
    sign_in(page, READ_TOKEN)

    def check():
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
        assert page.locator("main :is(img, script, button)").count() == 0

    for name in PAGES:
        visit(page, name)
        check()
    page.goto(f"{api.url}/ops/#/jobs/{'f' * 190}")
    expect(page.get_by_role("link", name="1 failed")).to_be_visible()
    check()


def test_outage_is_shown_and_a_revoked_token_signs_out(api, page):
    sign_in(page)
    visit(page, "Queues")
    api.site.stop()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    api.site.start()
    expect(page.get_by_role("alert")).to_be_empty()
    press(page, "Pause mail")
    expect(page.get_by_role("button", name="Resume mail")).to_be_visible()
    assert page.context.cookies() == []
    api.token_file.write_text(READ_TOKEN)
    api.site.ask("reload")
    expect(page.get_by_label("Token")).to_be_visible()


def test_job_page_tells_of_left_processes_a_left_out_result_and_missing_code(api, page):
    site = api.site
    tasks = {
        "spawn": {"command": ["sh", "-c", "sleep 600 >/dev/null 2>&1 & seq 5000"]},
        "dump": {"command": ["sh", "-c", f"echo first >&2; echo '{HTML}' >&2; exit 1"]},
        "report": {"command": ["./gone"], "pool": "ml"},
    }
    site.stop()
    site.start(tasks, limits={"result": "1KB"}, pools={"ml": {"size": 1}})
    site.run("spawn", id="spawned"), site.run("dump", id="dumped")
    site.wait(site.submit("report", id="early"), "queued")
    sign_in(page)
    visit(page, "Workers")
    expect(page.locator("tr[data-key=ml]")).to_contain_text("broken")
    page.get_by_role("link", name="spawned").click()
    expect(page.get_by_text("its result was not kept")).to_be_visible()
    expect(page.get_by_role("region", name="Result")).to_have_count(0)
    press(page, "End processes"), confirm(page, "End processes")
    expect(page.get_by_role("row", name="by a cancel")).to_contain_text("sleep")
    page.goto(f"{api.url}/ops/#/jobs/dumped")
    expect(page.locator(".message")).to_have_js_property(
        "innerText", f"sh exited with status 1: first\n{HTML}"
    )
    page.goto(f"{api.url}/ops/#/jobs/early")
    expect(page.get_by_text("Waiting for its task's code")).to_contain_text("./gone")
