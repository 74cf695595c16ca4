"""A command has the same steps, on descriptor 3."""

import pytest

from tests.steps.rig import listed, retry, signal, waiting

ASK = """
ask() { printf '%s\\n' "$*" >&3; read -r answer rest <&3; [ "$answer" != stop ] || exit 0; }
"""
SCRIPTS = {
    "order": """
        ask step charge
        if [ $answer = run ]; then echo charge >> ledger; ask done $rest 250; fi
        ask sleep '"cool off"' 1ms
        ask wait_for approved 1h
        approval=$rest
        ask gather labels '[{"task": "echo", "args": "a"}]'
        echo "[$approval, $rest]"
    """,
    "pay": """
        ask step charge
        [ $answer = run ] || exit 2
        test -e mended || { ask failed $rest '{"message": "no funds"}'; exit 1; }
        ask done $rest
    """,
    "impatient": 'ask wait_for go 0; echo "\\"$answer\\""',
    "deaf": "echo wait_for go >&3; read -r answer <&3; echo 1",
    "orphan": """ask gather kids '[{"task": "nothing"}]'""",
    "confused": "ask done 7 null",
}
CATALOG = {
    "tasks": {
        name: {"command": ["sh", "-c", (ASK + text).replace("{", "{{").replace("}", "}}")]}
        | {"result": "json"}
        for name, text in SCRIPTS.items()
    }
}


def test_a_command_takes_all_four_kinds_of_step(shared):
    id = shared.submit("order")
    waiting(shared, id, "approved")
    signal(shared, id, "approved", {"by": "ann"})
    job = shared.wait(id)
    assert job["result"] == [{"by": "ann"}, ["a"]] and shared.lines() == ["charge"]
    assert [name for name, _ in listed(job)] == ["charge", "cool off", "approved", "labels"]


def test_a_retry_goes_on_from_the_step_that_a_command_failed_after(shared):
    job = shared.run("pay")
    assert job["steps"][0]["error"] == "no funds"
    assert listed(retry(shared, job["id"])) == [("charge", "failed"), ("charge", "succeeded")]


def test_a_command_is_told_of_a_timeout(shared):
    assert shared.run("impatient")["result"] == "timeout"


def test_a_command_that_ignores_stop_has_not_succeeded(shared):
    assert waiting(shared, shared.submit("deaf"), "go")["result"] is None


@pytest.mark.parametrize(
    ("task", "cause"), [("orphan", 'unknown task "nothing"'), ("confused", "no step with that")]
)
def test_a_request_that_cannot_be_done_fails_the_command_with_the_cause(shared, task, cause):
    assert cause in shared.run(task)["error"]["message"]
