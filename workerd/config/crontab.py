"""Reads a crontab the way Debian's cron does, with what cronie and supercronic add."""

import pwd
import re
import shutil
from itertools import takewhile
from random import Random

from msgspec import Struct

from workerd.core import cron
from workerd.core.errors import UsageError, quoted

_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s=]+)\s*=\s*(.*)""")
_USER_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_SHELL_WORDS = {"[", "{", "(", ".", "cd", "command", "exec", "export", "for", "if", "test", "while"}
_SHELL_LINE = re.compile(r"\[ |if |cd /|test -|command -v")  # which no program takes as arguments
_TIME_FIELD = re.compile(r"(?i)[\d*?][\d*?,/#L-]*|(?:(?:mon|tue|wed|thu|fri|sat|sun)[\d,#-]*)+")
_YEARS = re.compile(r"\d{4}[\d,/-]*")
_RANGES = ((0, 59), (0, 23), (1, 28), (1, 12), (0, 6))  # in which `~` chooses


class Entry(Struct, kw_only=True):
    line: int
    text: str
    comments: list[str]  # those since the entry before
    env: dict[str, str]  # the variables set above it
    timing: str = ""
    is_long: bool = False  # it has supercronic's six or seven time fields
    user: str = ""  # in a system crontab
    command: str = ""
    stdin: str = ""
    notes: list[str] = []  # on how it was read
    problem: str = ""  # why the line cannot be read


class Crontab(Struct):
    entries: list[Entry]
    last_comments: list[str]


def read_crontab(text: str, name: str, system: bool | None) -> Crontab:
    """`system` says whether lines name a user; with None, the lines must show it."""
    entries: list[Entry] = []
    comments: list[str] = []
    env: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if line.startswith("#"):
            comments.append(line)
        elif variable := _VARIABLE.fullmatch(line):
            env = {**env, _unquote(variable[1]): _unquote(variable[2])}
        elif line:
            entry = Entry(line=number, text=line, comments=comments, env=env)
            try:
                _read_timing(entry)
            except ValueError as error:
                entry.problem = str(error)
            entries.append(entry)
            comments = []
    readable = [entry for entry in entries if not entry.problem]
    if system is None:
        system = _names_users(readable, name)
    is_supercronics = not system and any(entry.is_long for entry in readable)
    for entry in readable:
        if system:
            entry.user, entry.command = _first_word(entry.command)
        if not is_supercronics:
            entry.command, entry.stdin = _split_at_percent(entry.command)
        elif "%" in entry.command:
            entry.notes.append("the crontab has supercronic's longer lines, so % is plain text")
        if system and entry.is_long:
            entry.problem = "it has more than five time fields, which cron does not take"
        elif system and not (entry.command and _USER_NAME.fullmatch(entry.user)):
            entry.problem = "a system crontab needs a user and a command after the time"
        elif not entry.command:
            entry.problem = "there is no command after the time"
    return Crontab(entries, comments)


def find_user(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def _read_timing(entry: Entry) -> None:
    text = entry.text.removeprefix("-")  # which only keeps a line out of cronie's log
    if "\0" in text + "".join([*entry.env, *entry.env.values()]):
        raise ValueError("it, or a variable above it, holds a NUL character")
    if not re.match(r"[\d*@~]", text):
        raise ValueError("it is not NAME=value, a comment, or a time and a command")
    count = 1
    if not text.startswith("@"):
        count = 5 + len(list(takewhile(_TIME_FIELD.fullmatch, text.split()[5:7])))
    words = text.split(maxsplit=count)
    fields = words[:count]
    entry.command = "".join(words[count:])
    entry.is_long = count > 5
    if entry.is_long:
        _check_year(fields.pop(), count)
    if count == 6:
        entry.notes.append("as in supercronic, the sixth time field is read as the year")
    if count == 5 and "~" in "".join(fields):
        choose = Random(entry.text)  # the same at each import
        fields = [_with_random_drawn(*pair, choose) for pair in zip(fields, _RANGES, strict=False)]
        entry.notes.append(f"~ has been drawn once and for all: {' '.join(fields)}")
    entry.timing = " ".join(fields)
    if not cron.is_reboot(entry.timing):
        cron.parse(entry.timing, None)


def _check_year(field: str, count: int) -> None:
    if _YEARS.fullmatch(field):
        raise ValueError(f"a schedule has no year; write * for {field}, or give a job `run_at`")
    if field not in ("*", "?"):
        advice = "; if the first is the second, add a seventh, *" if count == 6 else ""
        raise ValueError(f"the last of {count} time fields is a year, not {quoted(field)}{advice}")


def _with_random_drawn(field: str, limits: tuple[int, int], choose: Random) -> str:
    """cronie's `A~B` is one value in that range, and `A~B/N` is steps from a random start."""

    def draw(found: re.Match[str]) -> str:
        low = int(found[1] or limits[0])
        high = int(found[2] or limits[1])
        if low > high:
            raise ValueError(f"{quoted(found[0])} must rise")
        if step := int(found[3] or 0):
            return f"{choose.randint(low, min(low + step - 1, high))}-{high}/{step}"
        return str(choose.randint(low, high))

    return re.sub(r"(?<![^,])(\d{0,2})~(\d{0,2})(?:/(\d{1,2}))?(?![^,])", draw, field)


def _names_users(entries: list[Entry], name: str) -> bool:
    """Whether the word after the time is a user. Some words are both a user and a program."""
    signs = set()  # True for a line that plainly names a user, False for one that does not
    for entry in entries:
        word, rest = _first_word(entry.command)
        if (
            not rest
            or rest[0] in "-<>|&;%"
            or word in _SHELL_WORDS
            or not _USER_NAME.fullmatch(word)
        ):
            signs.add(False)
        elif shutil.which(word, path=entry.env.get("PATH")):
            if not find_user(word):
                signs.add(False)
        elif find_user(word) or _SHELL_LINE.match(rest):
            signs.add(True)
    if entries and len(signs) != 1:
        raise UsageError(
            f"{name}:{entries[0].line}: cannot tell whether "
            f"{quoted(_first_word(entries[0].command)[0])} is a user or a command; "
            "give --system if lines name a user, as in /etc/cron.d, or else --user"
        )
    return True in signs


def _split_at_percent(text: str) -> tuple[str, str]:
    """The command, up to its first bare %, and its input, in which each bare % ends a line."""
    if text.startswith("%"):
        return "", ""
    command, *lines = re.findall(r"(?:^|%)((?:\\.?|[^\\%])*)", text)
    stdin = "\n".join(line.replace("\\%", "%") for line in lines)
    if stdin and not stdin.endswith("\n"):
        stdin += "\n"
    return re.sub(r"\\([%\\])", r"\1", command), stdin


def _first_word(text: str) -> tuple[str, str]:
    word, *rest = text.split(maxsplit=1) or [""]
    return word, "".join(rest)


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
