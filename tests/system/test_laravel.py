"""Laravel's jobs in warm workers, set up as the manual says."""

import time
from contextlib import closing

import pytest

from tests.manual import follow
from tests.rig import Site, moment, outcomes, until
from tests.system import laravel

JOB = r"""<?php
namespace App\Jobs;

class Evaluate implements \Illuminate\Contracts\Queue\ShouldQueue
{
    use \Illuminate\Bus\Queueable, \Illuminate\Queue\InteractsWithQueue;

    public function __construct(
        public $code,
        public $tries = null,
        public $backoff = null,
        public $timeout = null,
        public $failOnTimeout = false,
    ) {}

    public function handle() { eval($this->code); }

    public function failed($error)
    {
        file_put_contents('failed', $error?->getMessage() . "\n", FILE_APPEND);
    }
}
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("laravel"))) as site:
        laravel.create(site.folder)
        assert follow("laravel.md", site) == 2
        (site.folder / "app/Jobs/Evaluate.php").write_text(JOB)
        yield site


def evaluate(code, *options):
    return f"(new App\\Jobs\\Evaluate(<<<'PHP'\n{code}\nPHP, {', '.join(map(str, options))}))"


def dispatch(app, job):
    return laravel.run(app.folder, f"echo Illuminate\\Support\\Facades\\Bus::dispatch({job});")


def test_a_chain_runs_in_order_in_warm_workers(app):
    step = "file_put_contents('chain', '{} ' . posix_getppid() . PHP_EOL, FILE_APPEND);".format
    laravel.run(app.folder, f"dispatch({evaluate(step('a'))})->chain([{evaluate(step('b'))}]);")
    until(lambda: len(app.lines("chain")) == 2)
    names, workers = zip(*map(str.split, app.lines("chain")), strict=True)
    assert names == ("a", "b") and {*map(int, workers)} <= {*app.workers()}


def test_a_job_that_throws_has_its_tries_then_fails_and_can_be_retried(app):
    code = "if (!file_exists('mended')) throw new DomainException('out of stock');"
    job = app.wait(dispatch(app, evaluate(code, 3)))
    assert outcomes(job) == ["failed"] * 3
    assert job["error"]["message"] == "DomainException: out of stock"
    assert job["error"]["exception_class"] == "DomainException"
    assert app.lines("failed").count("out of stock") == 1
    assert (app.folder / "laravel.log").read_text().count("ERROR: out of stock") == 3
    app.release("mended")
    app.ask("retry", ids=[job["id"]])
    app.wait(job["id"], "succeeded")


@pytest.mark.parametrize(
    "job",
    [
        evaluate("") + "->delay(7200)",
        evaluate("") + "->delay(now()->addHours(2))",
        evaluate("$this->release(7200);", 2),
        evaluate("throw new Exception();", 2, 7200),
    ],
    ids=["delay", "date", "release", "backoff"],
)
def test_a_job_waits_as_long_as_laravel_says(app, job):
    due_at = app.wait(dispatch(app, job), "scheduled")["due_at"]
    assert moment(due_at) - time.time() == pytest.approx(7200, abs=120)


@pytest.mark.parametrize(
    ("code", "attempts", "message"),
    [("$this->fail();", 1, "called fail()"), ("$this->release();", 2, "too many times")],
)
def test_a_job_that_gives_up_without_an_exception_has_not_succeeded(app, code, attempts, message):
    job = app.wait(dispatch(app, evaluate(code, 2)))
    assert (job["state"], job["attempts"]) == ("failed", attempts)
    assert message in job["error"]["message"]


def test_a_wait_spends_no_try_and_fail_spends_them_all(app):
    code = """Workerd\\Job::current()->sleep('a moment', 0.05);
        throw $this->attempts() == 1 ? new Exception() : new Workerd\\Fail('no use');"""
    job = app.wait(dispatch(app, evaluate(code, 5)))
    assert outcomes(job).count("failed") == 2
    assert app.lines("failed").count("no use") == 1


def test_a_job_may_have_more_tries_than_a_task_has_retries(app):
    job = app.wait(dispatch(app, evaluate("throw new Exception('stubborn');", 28)))
    assert (job["state"], job["attempts"]) == ("failed", 28)
    assert app.lines("failed").count("stubborn") == 1


def test_a_fatal_error_spends_a_try_and_in_the_end_calls_failed(app):
    job = app.wait(dispatch(app, evaluate("function strlen() {}", 2)))
    assert outcomes(job) == ["failed"] * 2
    assert "Cannot redeclare strlen()" in job["error"]["message"]
    assert sum("Cannot redeclare" in line for line in app.lines("failed")) == 1


def test_a_jobs_own_timeout_ends_it_whatever_it_catches(app):
    code = "try { sleep(600); } catch (Throwable) {}"
    ids = [dispatch(app, evaluate(code, 2, 0, 1, at_once)) for at_once in ("false", "true")]
    jobs = [app.wait(id) for id in ids]
    assert list(map(outcomes, jobs)) == [["failed"] * 2, ["failed"]]
    assert all("within its $timeout of 1s" in job["error"]["message"] for job in jobs)
    assert sum("$timeout" in line for line in app.lines("failed")) == 2
