"""Two hosts run jobs through failovers, in turn to a synchronous and to a lagging replica.

A job's one argument is its number, and so is its result.
"""

import itertools
import json
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from random import Random

import psycopg

from tests.rig import Site, free_port, until
from tests.system.postgres import PostgresServer, Replica, sql

TASK = """
import time
def work(number, seconds):
    with open("../runs", "a") as runs:
        runs.write(f"{number}\\n")
    time.sleep(seconds)
    return number
"""
BATCH = 10
ENQUEUE = "SELECT count(workerd.enqueue(job)) FROM unnest(%s::text[]) AS job"
NUMBERS = """
    SELECT (args::json ->> 0)::int FROM workerd.jobs
    UNION ALL SELECT (job::json -> 'args' ->> 0)::int FROM workerd.inbox
"""
UNENDED = """
    SELECT args FROM workerd.jobs WHERE finished_at IS NULL AND (args::json ->> 0)::int < %(end)s
    UNION ALL SELECT job FROM workerd.inbox WHERE (job::json -> 'args' ->> 0)::int < %(end)s
"""
IS_SYNCHRONOUS = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
HAS_REPLAYED = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"


class Load:
    """Sends jobs through both spools and by SQL, and notes those that were accepted."""

    def __init__(self, hosts, url, seed):
        self._hosts = hosts
        self._url = url
        self._random = Random(seed)
        self.next_number = 0
        self.accepted = set()
        self.replies = {}
        self._enough = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _job(self, number):
        random = self._random
        job = {"task": "work", "args": [number, 0]}
        match number % BATCH:
            case 0:
                job |= {"queue": "single", "args": [number, random.choice([0, 0.02])]}
            case 1:
                job |= {"lock": f"key{number % 3}", "args": [number, random.choice([0, 0.02])]}
            case 2:
                job |= {"args": [number, random.choice([0.05] * 8 + [0.3, 1.5])]}
            case 3:
                job |= {"id": f"n{number}", "reply": True}
            case 4:
                job |= {"after": f"n{number - 1}"}
        return job

    def _run(self):
        for host in itertools.cycle([*self._hosts, None]):
            if self._enough.wait(0.1):
                return
            numbers = range(self.next_number, self.next_number + BATCH)
            self.next_number += BATCH
            jobs = list(map(self._job, numbers))
            if host:
                host.drop(jobs)
                self.replies[numbers[3]] = host
                self.accepted.update(numbers)
                continue
            with suppress(psycopg.OperationalError):
                sql(self._url, ENQUEUE, list(map(json.dumps, jobs)))
                self.accepted.update(numbers)

    def close(self):
        self._enough.set()
        self._thread.join()


class Trial:
    def __init__(self, folder, stack, seed):
        self._folder = folder
        self._stack = stack
        self._random = Random(seed)
        self._primary = PostgresServer()
        stack.callback(lambda: self._primary.close())
        self._primary.set("max_wal_size", "64MB")
        self._spare_port = free_port()
        url = self._primary.new_database()
        self._database = url.rpartition("/")[2]
        self._url = url.replace("@", f"@127.0.0.1:{self._spare_port},")
        self._hosts = [self._start_host(name) for name in "ab"]
        self._url += "?target_session_attrs=read-write"
        self._load = stack.enter_context(closing(Load(self._hosts, self._url, seed)))
        self._in_lost_commits = set()
        self._may_run_again = set()
        self._checked = 0

    def _start_host(self, name):
        host = self._stack.enter_context(closing(Site(self._folder / name)))
        (host.folder / "work.py").write_text(TASK)
        host.base = {"store": self._url, "host": name, "queues": {"single": {"slots": 1}}}
        return host.start({"work": {"call": "work:work"}}, workers=3)

    def _numbers_in(self, server):
        return {number for (number,) in sql(server.url(self._database), NUMBERS)}

    def fail_over(self, lagging):
        old = self._primary
        with closing(old):
            self._primary = new = Replica(old, self._spare_port)
            if lagging:
                [(position,)] = sql(old.url("postgres"), "SELECT pg_current_wal_flush_lsn()")
                until(lambda: sql(new.url("postgres"), HAS_REPLAYED, position) == [(True,)])
                new.stop_streaming()
            else:
                old.set("synchronous_standby_names", "*")
                until(lambda: sql(old.url("postgres"), IS_SYNCHRONOUS))
            time.sleep(self._random.uniform(0.2, 0.8))  # a span of load, or of lag
            old.stop(signal.SIGQUIT)
            before_promotion = self._numbers_in(new)
            new.promote()
            self._spare_port = old.port
            if lagging:
                old.port = free_port()  # where no host finds it
                old.start()
                self._in_lost_commits |= self._numbers_in(old) - before_promotion
        end = self._load.next_number
        if lagging:
            self._may_run_again.update(range(self._checked, end))
        self._wait_for_jobs_before(end)

    def _wait_for_jobs_before(self, end):
        def have_ended():
            unaccounted = self._load.accepted.intersection(range(end)) - self._in_lost_commits
            if unaccounted - self._numbers_in(self._primary):
                return False
            with psycopg.connect(self._url) as connection:
                return not connection.execute(UNENDED, {"end": end}).fetchall()

        until(have_ended, what=f"the jobs before {end} to end")
        self._checked = end

    def verify(self):
        self._load.close()
        self._wait_for_jobs_before(self._load.next_number)
        rows = sql(self._url, "SELECT (args::json ->> 0)::int, state, result FROM workerd.jobs")
        stored = Counter(number for number, _, _ in rows)
        assert set(stored.values()) == {1}
        assert [row for row in rows if row[1:] != ("succeeded", str(row[0]))] == []
        lost = self._load.accepted - stored.keys()
        assert lost <= self._in_lost_commits
        runs = Counter(map(int, (self._folder / "runs").read_text().split()))
        again = {number for number, count in runs.items() if count > 1}
        assert runs.keys() >= stored.keys() and again <= self._may_run_again
        for number, host in self._load.replies.items():
            if number in stored:
                assert host.reply(f"n{number}")["result"] == number
        counts = self._hosts[0].counts()
        assert counts["succeeded"] == sum(counts.values()) == len(stored)
        assert sql(self._url, "SELECT holdings FROM workerd.hosts WHERE busy = 1") == []
        for host in self._hosts:
            until(lambda host=host: not host.status()["problems"], what="good health")
            assert "lapsed" not in host.log()
        return {
            "jobs": len(stored),
            "lost_with_their_commits": len(lost),
            "ran_again_after_a_lagging_one": len(again),
            "times_jobs_were_taken_back": sum(h.log().count("lost commits") for h in self._hosts),
        }


def run(site, count, seed):
    with ExitStack() as stack:
        trial = Trial(site.folder, stack, seed)
        for number in range(count):
            trial.fail_over(lagging=number % 2 == 1)
        return {"failovers": count, **trial.verify()}
