import json
from random import Random

from workerd.core.jsontext import nested_deeper


def test_nesting_counts_brackets_but_not_those_in_text():
    for seed in range(300):
        random, depth = Random(seed), seed % 12
        value = noise = "".join(random.choices('[]{}"\\', k=30))
        for _ in range(depth):
            value = random.choice([[noise, value], {noise: value}])
        text = json.dumps(value)
        assert not nested_deeper(text, depth) and (not depth or nested_deeper(text, depth - 1))
