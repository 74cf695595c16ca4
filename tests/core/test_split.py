import json
from random import Random

import pytest

from workerd.core import split
from workerd.core.request import Rejection
from workerd.core.split import Position, Splitter

LIMIT = 2000


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(split, "WINDOW", 256)


def some_jobs(random):
    awkward = ['}\n{"task": "x"}', "],[", '\\"', "é😀", "\r\n", "x" * random.randrange(900)]
    return [
        {"task": f"t{n}", "args": random.choice([None, [[], {}], {"a": random.choice(awkward)}])}
        for n in range(random.randint(1, 40))
    ]


def written(jobs, random):
    def dump(value):
        return json.dumps(
            value, indent=random.choice([None, 0, 2]), ensure_ascii=random.random() < 0.5
        )

    text = (
        dump(jobs)
        if random.random() < 0.4
        else random.choice(["\n", "\n\n", "", " "]).join(map(dump, jobs))
    )
    text = random.choice(["", "\ufeff", "\n "]) + text + random.choice(["", "\n", "\n\n \n"])
    return text.replace("\n", random.choice(["\n", "\r\n"])).encode()


def read(data):
    """Each request, with the line and the text that it came from."""
    return [
        (request, line, data[start:end])
        for piece in Splitter.of(data, LIMIT).pieces()
        for index, request in enumerate(piece.requests)
        for line, start, end in [piece.span(index)]
    ]


def plain(request):
    return {"task": request.task, "args": json.loads(bytes(request.args))}


def test_however_a_file_is_laid_out_it_gives_its_jobs_in_order():
    for seed in range(400):
        random = Random(seed)
        jobs = some_jobs(random)
        found = read(written(jobs, random))
        assert [plain(request) for request, _, _ in found] == jobs, seed
        assert [json.loads(text) for _, _, text in found] == jobs, seed


def test_reading_can_go_on_from_the_position_after_any_piece():
    for seed in range(100):
        random = Random(seed)
        jobs = some_jobs(random)
        data, at, found = written(jobs, random), Position(), []
        while at.offset < len(data):
            splitter = Splitter.of(data, LIMIT)
            splitter.at = at = Position(at.offset, at.line, at.in_array)
            found += splitter.next_piece().requests
        assert list(map(plain, found)) == jobs, seed


def test_a_bad_line_costs_only_its_own_job_and_is_named_by_its_number():
    for seed in range(400):
        random = Random(seed)
        lines = [json.dumps(job) for job in some_jobs(random)]
        good, place = list(map(json.loads, lines)), random.randint(0, len(lines))
        whole = json.dumps({"task": "bad", "args": {"list": [1, {"task": "inner"}]}})
        too_big = json.dumps({"task": "bad", "args": "x" * random.randint(LIMIT + 256, 3 * LIMIT)})
        cut = whole[: random.randint(2, len(whole) - 1)].rstrip("[")  # after [, see below
        bad = random.choice([cut, cut, too_big, "garbage", whole.replace('"', "'"), "[INFO] done"])
        lines.insert(place, bad)
        found = read("\n".join(lines).encode())
        assert [plain(r) for r, _, _ in found if not isinstance(r, Rejection)] == good, (seed, bad)
        faults = [(line, text.strip()) for r, line, text in found if isinstance(r, Rejection)]
        assert faults == [(place + 1, bad.strip().encode())], (seed, bad)


def test_nothing_inside_a_broken_job_is_taken_for_a_job():
    inner = {"task": "multi", "args": [{"task": "inner"}] * 3, "id": "x"}
    texts = [json.dumps(inner, indent=indent) for indent in (0, 2, "\t")]
    texts += [json.dumps(inner).replace(mark, f"{mark.strip()}\n") for mark in ("}, ", "[")]
    for text in texts:
        for broken in (text.replace('"multi"', "multi"), text[:-1], text.replace('"x"', '"x",')):
            assert all(isinstance(r, Rejection) for r, _, _ in read(broken.encode())), broken


def test_an_array_that_is_cut_off_is_always_reported():
    for seed in range(200):
        random = Random(seed)
        jobs = some_jobs(random)
        data = json.dumps(jobs, indent=random.choice([None, 1])).encode()
        *whole, last = [request for request, _, _ in read(data[: random.randint(1, len(data) - 1)])]
        assert isinstance(last, Rejection) and list(map(plain, whole)) == jobs[: len(whole)], seed


def test_of_a_damaged_file_every_byte_is_in_a_job_or_in_a_rejected_part():
    for seed in range(1500):
        random = Random(seed)
        data = bytearray(written(some_jobs(random), random).removeprefix("\ufeff".encode()))
        for _ in range(random.randint(1, 4)):
            at = random.randrange(len(data))
            data[at : at + random.choice([0, 1, 5])] = random.choice(
                [b"", *b'{ } [ ] " , : \\ \n'.split(b" ")]
            )
        found = b"".join(text for _, _, text in read(bytes(data)))
        assert found.translate(None, b"[], \r\n") == data.translate(None, b"[], \r\n"), seed
