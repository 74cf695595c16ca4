import pytest

from workerd.core.parsing.measure import Kind, measure


@pytest.mark.parametrize(
    ("text", "length", "kind"),
    [
        (b'{"a": 1}', 8, None),
        (b'{"a": 1}{"b": 2}', 8, None),
        (b"[1],\n[2]", 3, None),
        (b'{"a": "unfinis', 14, Kind.CUT_OFF),
        (b'{"a": NaN}', 6, Kind.OTHER_LANGUAGE),
        (b"{'a': 1}", 1, Kind.OTHER_LANGUAGE),
        (b'["\\udc00 "]', 8, Kind.LONE_SURROGATE),
        (b'{"a" 1}', 5, Kind.OTHER),
        (b"[" * 1_000_000, 0, Kind.OTHER),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_the_installed_msgspec_words_its_errors_as_they_are_read(text, length, kind):
    measured, flaw = measure(memoryview(text))
    assert (measured, flaw and flaw.kind) == (length, kind)
