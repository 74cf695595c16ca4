import pytest

from workerd.config.http import digest, read_tokens
from workerd.config.load import load_catalog
from workerd.core.errors import CatalogError

A, B = "first-0123456789abcdef", "c2Vjb25kK3Rva2VuLw+/=="


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B} submit read\n",
        f"\ufeff{A}\r\n\r\n{B}\tREAD,Submit",
        f"# operators\n  {A}  # Kim\n{B}\xa0submit  read #shop\n\n",
    ],
)
def test_token_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "token").write_bytes(text.encode())
    assert read_tokens(tmp_path / "token") == {
        digest(A): {"submit", "read", "operate"},
        digest(B): {"submit", "read"},
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no token; make one with"),
        (b"secret", ":1: a token under 16"),
        (f"\n{A} reed".encode(), ":2: only `submit`, `read`"),
        (f"{A} {B}".encode(), ":1: only `submit`, `read`"),
        (f'"{A}"'.encode(), "no quotes"),
        (f"TOKEN={A}".encode(), "no quotes or name"),
        (f"{A} read\n{A}".encode(), ":2: this token is on an earlier line"),
        (A.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_mistake_is_named_without_showing_a_token(tmp_path, content, words):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(CatalogError) as raised:
        read_tokens(tmp_path / "token")
    assert words in str(raised.value) and A not in str(raised.value) and B not in str(raised.value)


def test_http_with_no_token_file_shows_how_to_make_one(tmp_path):
    (tmp_path / "workerd.yaml").write_text("tasks: {}\nhttp:\n")
    with pytest.raises(CatalogError, match=r"secrets\.token_urlsafe"):
        load_catalog(str(tmp_path / "workerd.yaml"))
