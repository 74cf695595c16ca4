"""Reads a crontab the way Debian's cron does."""

import pwd
import re
import shutil

from msgspec import Struct

from workerd.core import cron
from workerd.core.errors import UsageError, quoted

_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s=]+)\s*=\s*(.*)""")
_USER_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_SHELL_WORDS = {"[", "{", "(", ".", "cd", "command", "exec", "export", "for", "if", "test", "while"}
_SHELL_LINE = re.compile(r"\[ |if |cd /|test -|command -v")  # which no program takes as arguments


class Entry(Struct, kw_only=True):
    line: int
    text: str
    comments: list[str]  # those since the entry before
    env: dict[str, str]  # the variables set above it
    timing: str = ""
    user: str = ""  # in a system crontab
    command: str = ""
    stdin: str = ""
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
            _read_timing(entry)
            entries.append(entry)
            comments = []
    readable = [entry for entry in entries if not entry.problem]
    if system is None:
        system = _names_users(readable, name)
    for entry in readable:
        if system:
            entry.user, entry.command = _first_word(entry.command)
        entry.command, entry.stdin = _split_at_percent(entry.command)
        if system and not (entry.command and _USER_NAME.fullmatch(entry.user)):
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
    count = 1 if entry.text.startswith("@") else 5
    words = entry.text.split(maxsplit=count)
    entry.timing = " ".join(words[:count])
    entry.command = "".join(words[count:])
    if "\0" in entry.text:
        entry.problem = "it holds a NUL character"
    elif not re.match(r"[\d*@]", entry.text):
        entry.problem = "it is not NAME=value, a comment, or a time and a command"
    elif re.fullmatch(r"[\d*?,/-]*[\d*?]", _first_word(entry.command)[0]):
        entry.problem = "it has more than five time fields, which cron does not take"
    elif not cron.is_reboot(entry.timing):
        try:
            cron.parse(entry.timing, None)
        except ValueError as error:
            entry.problem = str(error)


def _names_users(entries: list[Entry], name: str) -> bool:
    """Whether the word after the time is a user. Some words are both a user and a program."""
    votes = set()
    for entry in entries:
        word, rest = _first_word(entry.command)
        if (
            not rest
            or rest[0] in "-<>|&;%"
            or word in _SHELL_WORDS
            or not _USER_NAME.fullmatch(word)
        ):
            votes.add(False)
        elif shutil.which(word, path=entry.env.get("PATH")):
            votes.update([] if find_user(word) else [False])
        elif find_user(word) or _SHELL_LINE.match(rest):
            votes.add(True)
    if entries and len(votes) != 1:
        raise UsageError(
            f"{name}:{entries[0].line}: cannot tell whether "
            f"{quoted(_first_word(entries[0].command)[0])} is a user or a command; "
            "give --system if lines name a user, as in /etc/cron.d, or else --user"
        )
    return True in votes


def _split_at_percent(text: str) -> tuple[str, str]:
    """The command, up to its first bare %, and its input, in which each bare % ends a line."""
    command, *lines = re.findall(r"(?:^|%)((?:\\.?|[^\\%])*)", text) if text[:1] != "%" else [""]
    stdin = "\n".join(line.replace("\\%", "%") for line in lines)
    if stdin and not stdin.endswith("\n"):
        stdin += "\n"
    return re.sub(r"\\([%\\])", r"\1", command), stdin


def _first_word(text: str) -> tuple[str, str]:
    word, *rest = text.split(maxsplit=1) or [""]
    return word, "".join(rest)


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
