import json

import pytest

from tests.rig import outcomes

SHELL = ["sh", "-c", "{script}"]
CATALOG = {
    "limits": {"output": "10KB", "result": "1MB"},
    "tasks": {
        "shell": {"command": SHELL, "backoff": 0},
        "json": {"command": SHELL, "result": "json"},
        "silent": {"command": SHELL, "result": "none"},
        "limited": {"command": SHELL, "retries": 1, "backoff": 0},
        "sliced": {"command": SHELL, "slice": "1ms"},
        "stdin": {"command": ["cat"], "result": "json", "args": {"fixed": 1}},
        "words": {"command": ["printf", "%s|", "{a}", "--b={b}", "{{a}}"]},
        "after_dashes": {"command": ["printf", "--", "%s", "{0}"]},
        "trusting": {"command": ["printf", "%s", "{0}"], "allow_options": True},
    },
}


def shell(site, script, task="shell", **fields):
    return site.run(task, {"script": script}, **fields)


def test_stdout_is_the_result_and_both_streams_are_the_log(shared):
    job = shell(shared, "echo out; echo err >&2")
    assert job["result"] == "out\n" and sorted(shared.output(job["id"]).split()) == ["err", "out"]


def test_the_result_is_not_cut_short_as_the_log_is(shared):
    assert shell(shared, "seq 100000")["result"].split() == [str(n + 1) for n in range(100_000)]


def test_stdout_can_be_json_or_only_a_log(shared):
    assert shell(shared, """echo '{"a": [1]}'""", "json")["result"] == {"a": [1]}
    job = shell(shared, "echo text", "silent")
    assert (job["state"], job["result"], shared.output(job["id"])) == ("succeeded", None, "text\n")


@pytest.mark.parametrize(
    ("task", "script", "cause"),
    [
        ("json", "echo Warning", "no json result"),
        ("limited", "head -c 300000 /dev/zero", "limits.result"),
        ("limited", "seq 300000", "limits.result"),
    ],
)
def test_stdout_that_is_no_result_is_left_out_of_a_job_that_succeeds(shared, task, script, cause):
    job = shell(shared, script, task)
    assert (job["state"], job["attempts"], job["result"]) == ("succeeded", 1, None)
    assert cause in job["result_omitted"] and job["error"] is None


def test_a_dependent_cannot_take_some_of_the_results_for_all(shared):
    kept, omitted = (shell(shared, script, "json")["id"] for script in ("echo 1", "echo Oops"))
    total = "result = sum(workerd.current_job().results.values())"
    job = shared.run("evaluate", total, after=[kept, omitted])
    assert job["state"] == "failed"
    assert omitted in job["error"]["message"] and "no json result" in job["error"]["message"]
    assert shared.run("evaluate", total, after=[kept])["result"] == 1
    assert shared.run("echo", "reads none", after=[kept, omitted])["result"] == "reads none"


def test_bytes_that_are_not_utf8_are_replaced_in_a_text_result(shared):
    assert shell(shared, "printf 'caf\\351 ok'")["result"] == "caf\ufffd ok"


def test_a_failed_commands_error_has_the_last_lines_of_its_stderr(shared):
    error = shell(shared, "seq 5000 >&2; echo 'no space left' >&2; echo unrelated; exit 3")["error"]
    assert error["message"] == "sh exited with status 3: 4997\n4998\n4999\n5000\nno space left"


def test_a_command_that_signals_its_process_group_runs_once(shared):
    job = shell(shared, "trap '' TERM; kill 0; echo done")
    assert (job["state"], job["attempts"], job["result"]) == ("succeeded", 1, "done\n")


@pytest.mark.parametrize("kept", ["2>/dev/null", ">/dev/null"])
def test_a_command_ends_only_when_nothing_holds_its_output(shared, kept):
    late = shared.folder / f"late{len(kept)}"
    job = shell(shared, f"(sleep 1.3; touch {late}) {kept} &")
    assert job["state"] == "succeeded" and late.exists() and job["background"] is None


def test_the_arguments_are_json_on_stdin_with_the_fixed_ones(shared):
    args = {"text": "é\0" * 50_000, "big": 2**64}
    assert shared.run("stdin", args)["result"] == {**args, "fixed": 1}


def test_placeholders_take_values_as_text_that_no_shell_sees(shared):
    job = shared.run("words", {"a": "$(id) ; * {b}", "b": "-x"})
    assert job["result"] == "$(id) ; * {b}|--b=-x|{a}|"


def test_a_value_never_becomes_an_option(shared):
    assert "read as an option" in shared.refusal({"task": "words", "args": {"a": "-rf", "b": 1}})
    assert shared.run("words", {"a": -1.5, "b": True})["result"] == "-1.5|--b=true|{a}|"
    assert [shared.run(t, "-rf")["result"] for t in ("after_dashes", "trusting")] == ["-rf"] * 2


def test_a_job_without_a_placeholders_value_is_rejected(shared):
    assert 'needs the argument "b"' in shared.refusal({"task": "words", "args": {"a": 1}})


def test_an_exit_status_or_a_signal_is_kept(shared):
    error = shell(shared, "exit 3")["error"]
    assert (error["kind"], error["exit_status"]) == ("exit", 3)
    error = shell(shared, "kill -USR1 $$")["error"]
    assert (error["kind"], error["signal"]) == ("exit", "SIGUSR1")


def test_status_75_tries_again_within_the_stated_retries(shared):
    job = shell(shared, '[ "$WORKERD_ATTEMPT" = 3 ] || exit 75')
    assert outcomes(job) == ["failed", "failed", "succeeded"]
    assert outcomes(shell(shared, "exit 75", "limited")) == ["failed", "failed"]


def test_a_command_knows_its_job_and_inherits_no_other_descriptor(shared):
    job = shell(shared, "echo $WORKERD_JOB_ID $WORKERD_TASK $WORKERD_FD; ls /proc/$$/fd")
    assert job["result"].split() == [job["id"], "shell", "3", "0", "1", "2", "3"]


def test_a_command_reports_progress_and_works_in_turns(shared):
    script = """
        echo saved >&3; read unit <&3; [ "$unit" = null ] && unit=0
        while [ $unit -lt 3 ]; do
            echo "turn $unit" >> ledger; unit=$((unit + 1)); sleep 0.01
            echo "progress $unit 3 of three units" >&3
            echo "checkpoint $unit" >&3; read answer <&3
            [ "$answer" = continue ] || exit 0
        done
        echo done
    """
    job = shell(shared, script, "sliced")
    assert outcomes(job) == ["yielded"] * 3 + ["succeeded"] and job["result"] == "done\n"
    assert job["progress"] == {"done": 3, "total": 3, "message": "of three units"}
    assert shared.lines() == ["turn 0", "turn 1", "turn 2"]


def test_a_command_reads_the_results_that_it_waited_for(shared):
    first = shared.submit("echo", [{"a": "b"}])
    job = shell(shared, "echo results >&3; head -n 1 <&3", after=first)
    assert json.loads(job["result"]) == {first: {"a": "b"}}


@pytest.mark.parametrize("request_", ["hello", "progress many", "checkpoint {", "progress"])
def test_a_bad_request_fails_the_job_and_says_what_to_write(shared, request_):
    job = shell(shared, f"echo '{request_}' >&3; read answer <&3; sleep 600")
    assert job["state"] == "failed" and "descriptor 3" in job["error"]["message"]


@pytest.mark.parametrize("name", ["report.PHP", "report.py"])
def test_a_configured_interpreter_runs_a_script_with_no_execute_bit(site, name):
    (site.folder / "bin").mkdir()
    (site.folder / "bin" / name).write_text('echo "$1 in $0"')
    task = {
        "builtin": "script",
        "roots": ["bin"],
        "interpreters": {"php": "sh", ".py": ["sh", "-e"]},
    }
    ran = site.configure({"run": task}).cli("try", "run", f"path=bin/{name}", "args=sales")
    assert ran.stdout == f"sales in {site.folder}/bin/{name}\n"


def test_check_names_an_interpreter_that_is_missing(site):
    task = {"builtin": "script", "roots": ["."], "interpreters": {"php": ["php99"]}}
    assert '"php99" was not found' in site.configure({"run": task}).cli("check", status=2).stderr
