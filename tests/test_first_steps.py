"""What a newcomer types from the README and the tutorial works."""

import re

from tests.manual import DOCS, follow, shell
from workerd.config.load import load_catalog

README = (DOCS.parent / "README.md").read_text()


def test_the_tutorial_does_what_it_shows(site):
    assert follow("tutorial.md", site) == 9
    assert site.wait("welcome")["attempts"] == 2


def test_the_quick_start_runs_a_job(site):
    [script] = re.findall(r"(?ms)^workerd init .*?(?=^```)", README)
    init, _, rest = script.partition("\n")
    site.relocate(site.folder / "jobs/spool", site.folder / "jobs/state")
    own_port = f"echo 'metrics: {{listen: {site.port}}}' >>workerd.yaml"
    # A script is quicker than a reader, who gives the job time to end.
    pause = "until [[ $(workerd jobs) = *succeeded* ]]; do sleep 0.05; done"
    steps = rest.replace("workerd jobs", f"{pause}\nworkerd jobs")
    printed = shell(f"HOME=$PWD\n{init}\n{own_port}\n{steps}", site)
    assert re.search(r"hello +succeeded .*Hello, world!", printed)
    assert printed.endswith("workerd has stopped\n")


def test_the_readmes_catalog_is_valid(tmp_path):
    [text] = re.findall(r"(?s)```yaml\n(.*?)```", README)
    (tmp_path / "workerd.yaml").write_text(text)
    catalog = load_catalog(f"{tmp_path}/workerd.yaml")
    assert catalog.schedules and len(catalog.tasks) > 1
