"""The rules that bound intake's memory, and the work of one transaction."""

import os
import threading
import tracemalloc
from unittest import mock

import pytest

from tests.rig import until
from workerd.core.catalog import Catalog, Queue, Task
from workerd.core.request import Rejection
from workerd.core.validate import Validator
from workerd.linux import inotify
from workerd.master.writer import file_thread, spool_cleanup
from workerd.master.writer.claimed_files import ClaimedFiles
from workerd.master.writer.rejection_replies import RejectionReplies
from workerd.spool import bookmarks, claims, journal, look_ahead, scan, watch
from workerd.spool.incoming import Incoming
from workerd.spool.layout import make_spool
from workerd.spool.reading import Reading

VALIDATOR = Validator(Catalog(tasks={"a": Task(queue="q")}, queues={"q": Queue()}))
JOB = b'{"task": "a"}\n'


@pytest.fixture
def spool(tmp_path):
    make_spool(str(tmp_path))
    return tmp_path


def claimed(spool, data, serial=1, keep=0):
    folder = bytes(spool / ".claimed") + b"/"
    path = claims.NAME % (folder, serial, 0, len(data), keep, b"a.json")
    with open(path, "wb") as file:
        file.write(data)
    return claims.Claimed(serial, b"a.json", path, 0, len(data), keep, 0.0, None)


def incoming_with(spool, contents):
    """These files come once the first scan is over."""
    incoming = Incoming(str(spool), lambda: None, mock.Mock())
    incoming.pickup.largest = 1 << 30
    incoming.watcher.refresh()
    for number, data in enumerate(contents):
        (spool / "draft").write_bytes(data)
        (spool / "draft").rename(spool / f"incoming/{number}.json")
    return incoming


def first_portion(file):
    return Reading(file, bookmarks.at_start(file)).next_portion(Catalog())


def test_a_scan_keeps_few_bytes_for_each_file(spool, monkeypatch):
    monkeypatch.setattr(scan, "_RUN", 500)
    monkeypatch.setattr(scan, "_NEWEST", 10)
    for number in range(5000):
        (spool / f"incoming/{number}.json").touch()
    listing = scan.Scan(bytes(spool / "incoming"), lambda name: False)
    tracemalloc.start()
    for _ in range(10):
        listing.read_on()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 5000 * 60


def test_names_beyond_the_most_are_left_to_a_scan_and_keep_their_order(spool, monkeypatch):
    monkeypatch.setattr(watch, "MOST_NAMES", 10)
    watcher = incoming_with(spool, [JOB] * 30).watcher
    watcher.read_events()
    assert len(watcher.unexamined) == 10
    first = [name for name, _ in watcher.pop_oldest(30)]
    for name in first:
        os.unlink(spool / "incoming" / name.decode())
    watcher.refresh()
    rest = [name for name, _ in watcher.pop_oldest(30)]
    assert len(first) == 10
    assert first + rest == [b"%d.json" % number for number in range(30)]


def test_files_whose_events_were_lost_are_seen_before_the_backlog_has_gone(spool):
    (spool / "incoming/old.json").write_bytes(JOB)
    watcher = incoming_with(spool, [JOB]).watcher
    watcher.refresh()
    (spool / "incoming/lost.json").write_bytes(JOB)
    events = [[(inotify.OVERFLOW, b"")], [], []]
    with mock.patch.object(inotify.Watch, "events", side_effect=events):
        watcher.refresh()
        assert b"lost.json" in watcher.unexamined
        names = [name for name, _ in watcher.pop_oldest(9)]
        watcher.refresh()
        names += [name for name, _ in watcher.pop_oldest(9)]
    assert names == [b"old.json", b"0.json", b"lost.json"]


def test_one_claim_takes_few_files_if_they_are_heavy(spool):
    incoming = incoming_with(spool, [JOB * 4000] * 20)
    assert 1 < len(incoming.claim(1000, VALIDATOR, pytest.fail)) < 10


@pytest.mark.parametrize(("padding", "most"), [(0, 64), (60_000, 20)])
def test_a_flood_of_urgent_files_goes_ahead_a_few_at_a_time(spool, padding, most):
    incoming = incoming_with(spool, [b'{"task": "a", "priority": 1}' + b" " * padding] * 200)
    incoming.watcher.refresh()
    incoming.look_ahead.observe([mock.Mock(queue="q", priority=0)])
    assert 0 < len(incoming.claim(0, VALIDATOR, pytest.fail)) <= most


def test_only_so_many_new_files_are_examined_for_one_transaction(spool, monkeypatch):
    monkeypatch.setattr(look_ahead, "_MOST_EXAMINED", 10)
    incoming = incoming_with(spool, [JOB] * 25)
    incoming.watcher.refresh()
    incoming.look_ahead.observe([mock.Mock(queue="q", priority=0)])
    assert incoming.claim(0, VALIDATOR, pytest.fail) == []
    assert b"0.json" in incoming.watcher.unexamined
    assert b"24.json" not in incoming.watcher.unexamined


def test_one_urgent_job_among_those_being_stored_does_not_make_its_like_usual(spool):
    incoming = incoming_with(spool, [JOB, b'{"task": "a", "priority": 1}'])
    incoming.watcher.refresh()
    incoming.look_ahead.observe(mock.Mock(queue="q", priority=each) for each in [1, *[0] * 50])
    assert [file.name for file in incoming.claim(0, VALIDATOR, pytest.fail)] == [b"1.json"]


def test_a_small_file_is_read_whole_unless_it_has_very_many_bad_jobs(spool):
    assert first_portion(claimed(spool, JOB * 20_000)).end is None
    assert first_portion(claimed(spool, b'{"task": 1}\n' * 20_000)).end is not None


@pytest.mark.parametrize("job", [JOB, JOB[:-1] + b" " * 5000 + b"\n"], ids=["light", "heavy"])
def test_a_large_file_is_read_in_portions_of_few_jobs_and_few_bytes(spool, job):
    portion = first_portion(claimed(spool, job * ((3 << 20) // len(job))))
    assert len(portion.requests) < 10_000 and portion.end.offset < 2 << 20


def test_a_portion_has_several_jobs_for_each_of_many_queues(spool):
    file = claimed(spool, JOB * 200_000)
    catalog = Catalog(queues={f"q{number}": Queue() for number in range(2000)})
    portion = Reading(file, bookmarks.at_start(file)).next_portion(catalog)
    assert len(portion.requests) >= 12_000 and portion.end.offset < 2 << 20


def test_a_large_file_is_searched_for_locks_only_once_a_job_with_one_waits(spool):
    with mock.patch("workerd.master.writer.claimed_files.may_have_locks") as search:
        search.return_value = False
        thread = mock.Mock(add=lambda work: mock.Mock(result=work()))
        files = ClaimedFiles(mock.Mock(), thread)

        def next_serials():
            return [each.reading.file.serial for each in files.portions(Catalog(), at_once=True)]

        files.add([claimed(spool, JOB * 200_000), claimed(spool, JOB, 2)])
        assert next_serials() == next_serials() == [2, 1] and not search.called
        files.add([claimed(spool, b'{"task": "a", "lock": "k"}', 3)])
        assert [next_serials() for _ in range(3)] == [[2, 1], [2, 1], [2, 3, 1]]
        assert search.call_count == 1


def test_small_files_that_are_left_over_are_not_all_one_transaction(spool):
    files = ClaimedFiles(mock.Mock(), mock.Mock())
    files.add([claimed(spool, JOB + b" " * 600_000, serial) for serial in range(1, 5)])
    assert len(list(files.portions(Catalog(), at_once=False))) == 2


def test_faults_that_cannot_be_written_hold_intake_up_before_they_swell_every_commit(spool):
    files = ClaimedFiles(mock.Mock(), mock.Mock())
    files.add([claimed(spool, b'{"task": 1}\n' * 500, serial) for serial in range(1, 4)])
    held_up = []
    for portion in list(files.portions(Catalog(), at_once=False)):
        portion.reading.advance(portion, [journal.Fault(s, "x" * 800) for s in portion.spans()])
        files.committed()
        held_up.append(files.has_too_many_faults)
    assert held_up == [False, False, True]


def test_replies_to_rejections_stay_owed_until_written_or_until_a_job_has_their_id():
    answers = [bookmarks.Answer(Rejection("bad", str(n)), "a", None, 0) for n in range(20_000)]
    replies = RejectionReplies(answers)
    folder = mock.Mock()
    folder.write_record.side_effect = [None, OSError("full")]
    with pytest.raises(OSError, match="full"):
        replies.write(folder)
    replies.drop(["2"])
    assert [each.rejection.id for each in replies.owed[:2]] == ["1", "3"]
    assert replies.are_too_many
    replies.write(mock.Mock())
    assert not replies.owed and not replies.are_too_many


def test_the_journal_of_endless_bad_lines_stays_smaller_than_they_are():
    faults = [journal.Fault((n, 2 * n, 2 * n + 1), "it is no job") for n in range(100_000)]
    assert len(journal.lines_for(faults, 0, whole_file=True)) < 100_000


@pytest.mark.parametrize(("count", "calls"), [(1, (2, 0)), (100, (0, 1))])
def test_many_journals_take_one_sync_and_a_few_leave_the_file_system_alone(spool, count, calls):
    entries = [journal.Entry(claimed(spool, JOB, n), 0, b"null\n") for n in range(count)]
    with mock.patch("os.fsync") as one, mock.patch.object(journal, "sync_file_system") as whole:
        journal.write(entries)
    assert (one.call_count, whole.call_count) == calls


def test_the_file_thread_is_behind_while_chores_pile_up_or_very_many_fail(monkeypatch):
    monkeypatch.setattr(file_thread, "_MOST_FAILING", 5)
    thread, gate, mended = file_thread.FileThread(), threading.Event(), threading.Event()
    chores = [thread.add(gate.wait) for _ in range(30)]
    assert thread.is_behind
    gate.set()
    until(lambda: chores[-1].done)
    assert not thread.is_behind
    chores = [thread.add(lambda: 1 / mended.is_set()) for _ in range(6)]
    until(lambda: thread.is_behind and thread.problem)
    mended.set()
    until(lambda: all(each.done for each in chores) and not thread.problem)


def test_the_more_files_are_kept_the_rarer_the_sweeps_and_none_once_all_have_gone(spool):
    thread = mock.Mock(add=lambda work: work())
    spool_cleanup.SpoolCleanup(str(spool), mock.Mock(), thread, mock.Mock(), mock.Mock())
    pauses = []
    for staying in (1, 400_000, 0):
        _, sweep = thread.later.call_args.args
        thread.later.reset_mock()
        with mock.patch.object(claims, "sweep_kept", return_value=staying):
            sweep()
        pauses += [call.args[0] for call in thread.later.call_args_list]
    assert pauses == [1, 100]
