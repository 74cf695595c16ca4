"""`!env`, and the tags that are refused."""

import os
import subprocess
import sys

import pytest

from workerd.config.load import load_catalog
from workerd.core.errors import CatalogError

TASKS = "tasks: {a: {call: 'm:f'}}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "workerd.yaml").write_text(text)
        return load_catalog(f"{tmp_path}/workerd.yaml")

    return load


def test_variable_is_read_as_the_type_of_its_key(load, tmp_path):
    (tmp_path / "more.yaml").write_text("queues: {mail: {slots: !env COUNT}}")
    catalog = load(
        """
        include: more.yaml
        spool: !env OFF
        store: !env URL
        state: !env WORD
        pool: {size: !env COUNT, preload: !env OFF}
        env: {A: !env OFF, B: !env ODD}
        x-shared: &shared {timeout: !env TIME}
        tasks:
          a: {<<: *shared, command: [echo, !env ODD], args: {deep: [{n: !env COUNT}]}}
        """,
        OFF="false",
        URL="postgresql://app:p%40ss@db/shop\n",
        WORD="null",
        COUNT="3",
        TIME="5m",
        ODD="Zoë: [a, #b] !env OFF",
    )
    assert (catalog.spool, catalog.store) == ("", "postgresql://app:p%40ss@db/shop")
    assert catalog.state == f"{tmp_path}/null"
    assert (catalog.pool.size, catalog.pool.preload, catalog.queues["mail"].slots) == (3, False, 3)
    assert catalog.env == {"A": "false", "B": "Zoë: [a, #b] !env OFF"}
    task = catalog.tasks["a"]
    assert (task.timeout, task.command[1]) == (300, catalog.env["B"])
    assert task.args == {"deep": [{"n": "3"}]}


def test_default_stands_in_for_a_variable_that_is_unset_or_empty(load):
    catalog = load(
        f"{TASKS}store: !env [UNSET, null]\n"
        "pool: {size: !env [EMPTY, {max: 4}], max_jobs: !env [GIVEN, 1]}\n"
        "env: {A: !env [UNSET, ''], B: !env [UNSET, !env GIVEN]}",
        EMPTY="",
        GIVEN="7",
    )
    assert (catalog.store, catalog.pool.size.max, catalog.pool.max_jobs) == ("", 4, 7)
    assert catalog.env == {"A": "", "B": "7"}


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("store: !env UNSET", "store: $UNSET is not set"),
        ("store: !env EMPTY", "store: $EMPTY is not set, or is empty"),
        ("env: {A: !env UNSET}", "env.A: $UNSET is not set"),
        ("lease: !env WORD", "(the value is that of $WORD)"),
        ("host: !env LATIN", "host: it is not UTF-8"),
        ("host: !env $WORD", "host: write `!env NAME`"),
        ("host: !env", "host: write `!env NAME`"),
        ("host: !env []", "host: write `!env NAME`"),
        ("host: !env [A, b, c]", "host: write `!env NAME`"),
        ("host: !env {WORD: a}", "host: write `!env NAME`"),
        ("host: &a !env [UNSET, *a]", "aliases expand without end"),
        ("env: {!env WORD: a}", "a key must be plain text"),
        ("host: !ENV WORD", 'unknown tag "!ENV"'),
        ("env: !include other.yaml", 'unknown tag "!include"'),
        ("host: !!binary aGk=", 'unknown tag "!!binary"'),
        ("pass_env: [a, ! b]", 'unknown tag "!"'),
    ],
)
def test_mistake_is_named_once_with_its_line(load, line, problem):
    with pytest.raises(CatalogError) as raised:
        load(TASKS + line, EMPTY="", WORD="soon", LATIN=os.fsdecode(b"caf\xe9"))
    (only,) = raised.value.problems
    assert "workerd.yaml:2: " in only and problem in only


def test_callers_need_none_of_the_daemons_secrets(site):
    site.catalog.write_text(
        "metrics: {listen: false}\npool: {size: 1}\nenv: {KEY: !env SHOP_KEY}\n"
        "tasks: {key: {command: [printenv, KEY]}}\n"
    )
    site.start(env={"SHOP_KEY": "s3cret"})
    assert "$SHOP_KEY is not set" in site.cli("check", status=2).stderr
    site.cli("reload")
    with open(site.catalog, "a") as catalog:
        catalog.write("store: !env SHOP_STORE\n")
    assert site.cli("submit", "key", "--wait").stdout.strip() == "s3cret"
    script = "import workerd; print(workerd.Client().submit('key', reply=True).result(30))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=site.folder, text=True)
    assert printed.strip() == "s3cret"
    assert "$SHOP_STORE is not set" in site.cli("jobs", status=2).stderr
    site.cli("stop")
