import json

from tests.rig import until


def signal(site, id, name="go", value=None, **more):
    return site.ask("signal", id=id, name=name, value=json.dumps(value), **more)


def waiting(site, id, what):
    """The job's details, once it says that it waits for `what`."""

    def waits():
        job = site.show(id)
        assert not (job and job["finished_at"]), job["error"]
        return job if job and what in (job["waiting_for"] or "") else None

    return until(waits, what=f"{id} to wait for {what}")


def script(site, *steps, **fields):
    return site.submit("script", {"steps": steps}, **fields)


def retry(site, id):
    (site.folder / "mended").touch()
    assert site.ask("retry", ids=[id])["done"] == [id]
    return site.wait(id)


def listed(job):
    return [(step["name"], step["state"]) for step in job["steps"]]
