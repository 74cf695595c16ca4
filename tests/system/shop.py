"""The site that the dashboard's tests look at."""

from tests.web.rig import Api

PAGES = ("overview", "jobs", "failures", "tasks", "queues", "workers", "schedules", "rejected")
HTML = "<img src=x onerror=alert(1)><script>alert(2)</script>"
LONG = "reconcile_customer_invoices_with_the_payment_provider"
SHOP = """
import os

def greet(name, order):
    print("greeting", name)
    if not os.path.exists("mended"):
        raise ValueError(f"cannot greet {name}")
    return name
"""
TASKS = {
    "greet": {"call": "shop:greet"},
    "multi": {"builtin": "multi"},
    "again": {"call": "tasks:evaluate", "retries": 1, "backoff": "1h"},
}
SETTINGS = {
    "queues": {"mail": {"slots": 2}},
    "schedules": {"yearly": {"task": "mark", "args": "tick", "cron": "0 0 1 1 *"}},
}


def api_of(site):
    """Its daemon is yet to be started."""
    (site.folder / "shop.py").write_text(SHOP)
    return Api(site, prefix="/ops")


def reject(site, name, job=None):
    site.reason(site.drop(job or {"task": "unheard"}, name).name)


def crowd(unstarted):
    """Long names and text everywhere. Gives the addresses of all kinds of pages."""
    queue = f"{LONG}_queue"
    site = unstarted.start(
        {**TASKS, LONG: {"call": "shop:greet", "queue": queue, "pool": f"{LONG}_pool"}},
        queues={queue: {"slots": 40, "rate": "1000/s"}, **SETTINGS["queues"]},
        pools={f"{LONG}_pool": {"size": 1}},
        schedules={LONG: {"task": LONG, "cron": "5,35 9-17 29 2 *", "timezone": "Asia/Tokyo"}},
    ).site
    site.run("multi", [{"task": LONG, "args": [HTML + "x" * 300, 1]}], id="f" * 190)
    site.run("crash", 1, id="c" * 190)
    site.ask("pause", queue=queue, paused=True)
    unstarted.post("/jobs", [{"task": LONG, "args": [1, 2], "tenant": HTML * 3}] * 60)
    reject(site, "<img src=x>.json", {"task": HTML})
    return [*PAGES, "jobs?state=expired", f"jobs/{'f' * 190}", f"tasks/{LONG}"]
