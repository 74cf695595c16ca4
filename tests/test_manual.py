"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from docs import reference
from tests.rig import outcomes
from workerd.config.load import load_catalog
from workerd.core.catalog import Catalog, Task
from workerd.core.job import Job
from workerd.core.parsing import values
from workerd.core.record import Record
from workerd.core.request import Request, decode
from workerd.core.validate import Validator

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("catalog", "jobs", "tasks", "queues", "workflows", "cli")


def blocks(language, pages=PAGES):
    text = "".join((DOCS / f"{page}.md").read_text() for page in pages)
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [block for kind, block in found if kind == language]


def test_the_reference_is_current():
    assert (DOCS / "reference.md").read_text() == reference.page(), "run `make docs`"


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda _: "")
def test_each_catalog_shown_is_valid(tmp_path, text):
    (tmp_path / "workerd.yaml").write_text(text)
    assert len(load_catalog(f"{tmp_path}/workerd.yaml").tasks) > 1


def test_each_job_and_time_shown_is_valid():
    names = ("export", "publish", "resize", "reindex", "sync_account")
    tasks = {**dict.fromkeys(names, Task(call="m:f")), "multi": Task(builtin="multi")}
    for line in "".join(blocks("json")).splitlines():
        assert isinstance(
            Validator(Catalog(tasks=tasks)).job(decode(line.encode()), "", "", 0), Job
        )
    [times] = blocks("", ["queues"])
    assert len(set(map(values.timestamp, times.splitlines()))) == 1


def test_the_page_on_jobs_names_every_field_of_a_job_and_its_record():
    named = set(re.findall(r"`(\w+)`", (DOCS / "jobs.md").read_text()))
    assert named >= {*Request.__struct_fields__, *Record.__struct_fields__}


def test_the_long_task_shown_does_each_page_once_over_its_turns(site):
    (site.folder / "shown.py").write_text(*blocks("python", ["workflows"]))
    site.start({"reindex": {"call": "shown:reindex", "slice": 1e-6}})
    job = site.run("reindex", 2)
    assert outcomes(job) == ["yielded", "yielded", "succeeded"] and job["result"] == 2
    assert site.output(job["id"]) == "indexing page 0\nindexing page 1\n"


@pytest.mark.parametrize(
    "page", sorted([*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]), ids=lambda page: page.name
)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_architecture_page_names_only_files_that_exist():
    text = (DOCS / "architecture.md").read_text()
    paths = set(re.findall(r"\b[a-z_]+/[a-z_/]*(?:\.py)?", text)) - {"workerd/", "spool/incoming"}
    assert len(paths) > 40
    assert {path for path in paths if not (DOCS.parent / "workerd" / path).exists()} == set()
