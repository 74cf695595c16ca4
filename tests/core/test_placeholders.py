from random import Random

import pytest

from workerd.core.placeholders import fill, lookalikes


def test_a_value_is_one_word_as_it_was_or_is_refused_as_an_option():
    random = Random(1)
    for _ in range(2000):
        a, b = (
            "".join(random.choices([*"-x {}$'\n\\é", "{b}"], k=random.randint(0, 3))) for _ in "ab"
        )
        args = {"a": a, "b": b}
        assert fill(["p", "--to={a}", "--", "{a}{b}"], args, False) == [
            "p",
            f"--to={a}",
            "--",
            a + b,
        ]
        if (a + b).startswith("-"):
            with pytest.raises(ValueError, match="option"):
                fill(["p", "{a}{b}", "--"], args, False)
        else:
            assert fill(["p", "{a}{b}"], args, False) == ["p", a + b]


def test_values_that_are_not_text_are_json_and_positions_are_numbers():
    assert fill(["{0}", "{1}", "{2}"], [-1, True, {"é": [1]}], False) == ["-1", "true", '{"é":[1]}']
    assert fill(["{0}"], "lone", False) == ["lone"]


def test_doubled_braces_and_those_around_no_name_are_braces():
    words = ["{{a}}", "{{{a}}}", "{}", "{print $1}"]
    assert fill(words, {"a": "x"}, False) == ["{a}", "{x}", "{}", "{print $1}"]


@pytest.mark.parametrize(
    ("args", "cause"), [({}, "needs"), ({"a": None}, "needs"), ({"a": "\0"}, "NUL")]
)
def test_a_value_that_cannot_be_given_is_refused(args, cause):
    with pytest.raises(ValueError, match=cause):
        fill(["{a}"], args, True)


@pytest.mark.parametrize("text", ["{user.name}", "{a.b.c}", "{ids[0]}", "{name!r}", "{n:03d}"])
def test_what_other_templates_would_fill_in_is_told_from_a_placeholder(text):
    assert lookalikes(["echo", f"for {{id}}: {text}."]) == [text]
    assert lookalikes([f"{{{text}}}"]) == []


@pytest.mark.parametrize(
    "word", ["{}", "{print $5}", "${a[0]}", "${x:-y}", "{.name}", "{a: 1}", "{1..9}", "x{a,b}"]
)
def test_braces_of_the_shell_awk_and_jq_are_left_alone(word):
    assert lookalikes([word]) == []
