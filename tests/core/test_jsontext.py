import json
from random import Random

from workerd.core import jsontext
from workerd.core.jsontext import nested_deeper


def test_nesting_counts_brackets_but_not_those_in_text():
    for seed in range(300):
        random, depth = Random(seed), seed % 12
        value = noise = "".join(random.choices('[]{}"\\', k=30))
        for _ in range(depth):
            value = random.choice([[noise, value], {noise: value}])
        text = json.dumps(value)
        assert not nested_deeper(text, depth) and (not depth or nested_deeper(text, depth - 1))


def test_brackets_and_commas_in_long_strings_do_not_count():
    text = jsontext.encode([{"a": '[{,"\\é' * 100_000, "b": [[1, 2]]}] * 3)
    assert jsontext.nested_deeper(text, 3) and not jsontext.nested_deeper(text, 4)
    assert jsontext.has_more_values(text, 2, 5) and not jsontext.has_more_values(text, 2, 6)
