import os
import sys

import pytest

from workerd.api.context import Ended, Fail


@pytest.fixture(params=["a.py", "a.program"])
def script(request, bench, tmp_path):
    """The same source, in the worker and as a program."""

    def make(source, **fields):
        path = tmp_path / request.param
        path.write_text(f"#!{sys.executable}\nimport json, os, sys\n{source}\n")
        path.chmod(0o755)
        run = bench.task("script", roots=[tmp_path], **fields)
        return lambda args=None: run({"path": path, "args": args})

    make.in_worker = request.param.endswith(".py")
    return make


def test_arguments_arrive_as_argv_and_stdin_and_stdout_is_the_result(script):
    run = script("print(json.dumps([sys.argv[1:], json.load(sys.stdin)]))", result="json")
    assert run(["a b", "$(c);", -3]) == [["a b", "$(c);", "-3"], ["a b", "$(c);", -3]]
    assert run({"order": "é"}) == [[], {"order": "é"}]


def test_only_python_runs_in_the_worker(script):
    assert (script("print(os.getpid()); sys.exit()")() == f"{os.getpid()}\n") == script.in_worker


def test_an_exit_status_fails_the_attempt_and_the_output_goes_to_the_log(script, capfd):
    with pytest.raises(Ended, match="exited with status 3") as caught:
        script("print('why'); sys.exit(3)")()
    assert capfd.readouterr().out == "why\n" and caught.value.error["kind"] == "exit"


def test_a_value_becomes_an_option_only_where_the_task_allows(script):
    with pytest.raises(Fail, match="allow_options"):
        script("")(["--force"])
    assert script("print(sys.argv[1])", allow_options=True)(["--force"]) == "--force\n"


def test_output_past_the_result_limit_is_left_out(script):
    assert "limits.result" in script("for _ in range(99): print('x' * 999)", limit=10_000)().reason


def test_output_that_is_no_result_goes_to_the_log(script, capfd):
    assert script("print('x' * 99)", limit=10, result="none")() is None
    assert capfd.readouterr().out == "x" * 99 + "\n"


def test_large_arguments_do_not_block_on_a_script_that_ignores_them(script):
    assert len(script("print('y' * 200_000)")({"text": "x" * 200_000})) == 200_001


def test_a_python_script_leaves_no_trace_for_the_next(bench, tmp_path):
    run = bench.task("script", roots=[tmp_path])
    before = os.getcwd(), dict(os.environ), sys.path[:], sys.argv[:]
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "neighbour.py").write_text(f"NAME = {name!r}")
        (tmp_path / name / "main.py").write_text(
            "import os, sys, neighbour\nos.chdir('/')\nos.environ['LEFT'] = '1'\n"
            "if __name__ == '__main__': print(neighbour.NAME)\nsys.stdout.close()"
        )
        assert run(f"{name}/main.py") == f"{name}\n"
    assert (os.getcwd(), dict(os.environ), sys.path, sys.argv) == before


def test_a_file_that_cannot_run_says_why(bench, tmp_path):
    run = bench.task("script", roots=[tmp_path])
    with pytest.raises(Fail, match="there is no file"):
        run("a.sh")
    (tmp_path / "a.sh").write_text("echo")
    with pytest.raises(Fail, match="execute permission"):
        run("a.sh")
    (tmp_path / "a.sh").write_text("#!/bin/sh\r\necho\r\n")
    (tmp_path / "a.sh").chmod(0o755)
    with pytest.raises(Ended, match="without CR"):
        run("a.sh")
