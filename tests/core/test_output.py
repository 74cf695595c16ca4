import re
from random import Random

from workerd.core.output import Output, unseen

GAP = re.compile(rb"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n")


def assert_stands_for(shown, printed):
    """Each part is in its place, and each gap is as long as it says."""
    at = 0
    for number, part in enumerate(GAP.split(shown)):
        if number % 2:
            at += int(part)
        else:
            assert printed[at : at + len(part)] == part
            at += len(part)
    assert at == len(printed)


def test_what_is_kept_and_what_a_follower_is_shown_account_for_every_byte():
    for seed in range(300):
        random = Random(seed)
        limit = 2 * random.randint(1, 500)
        output, printed, followed, seen = Output(limit), b"", b"", 0
        for _ in range(random.randint(1, 20)):
            data = random.randbytes(random.choice([0, 1, 50, 700]))
            output.add(data)
            printed += data
            new, seen = unseen(output.kept(), seen)
            followed += new
        assert len(GAP.sub(b"", output.kept())) == min(limit, len(printed))
        assert_stands_for(output.kept(), printed)
        assert_stands_for(followed, printed)
