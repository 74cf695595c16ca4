"""What a crontab's shell line is about, as far as its text shows."""

import os
import re

_PREPARATION = re.compile(r"\W*(?:(?:if|elif)\s+)?(?:\[|(?:test|cd|command|sleep|source|export)\s)")
_NO_PROGRAM = re.compile(r"\$\(.*\)|'[^']*'|\bflock\s+(?:-\S+\s+)*\S+")
_WRAPPER = re.compile(
    r"if|then|else|fi|exec|env|nice|nohup|ionice|true|timeout|(ba)?sh|perl|php|python.*"
)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_GUARD = re.compile(r"((?:\[|test|command -v)\s(?:[^&|;()]|>&\d|\([^()]*\))*?)\s*&&\s*")
_COMPOUND = re.compile(r"\([^()]*\)|\{\s[^{}]*\}|(?<![^\s&])if\s.*?;\s*fi\b")
_LIST_END = re.compile(r";|\|\||(?<![&<>|])&(?![&>])")
_IN_BACKGROUND = re.compile(r"(?<![&<>|])&\s*(?:disown)?$")
_NOHUP = re.compile(r"\b(?:nohup|setsid)\s+")
_DETACHES = re.compile(r"\b(?:screen\s.*-\w*d|tmux\s+new|daemonize\s|(?:forever|pm2)\s+start)")
_ENDLESS = re.compile(r"\bwhile\s+(?:true|:)\s*;")
_PIPE = re.compile(r"(?<![|>])\|(?!\|)")
# These end a pipeline early, or have the status 1 when all is well.
_FAILS_BY_DESIGN = re.compile(r"(?<![\w.-])(?:head|[a-z]?grep|yes|diff|cmp)(?![\w./-])")
_HAVE_PIPEFAIL = ("bash", "zsh", "ksh", "ksh93", "mksh")
_BASH = "/bin/bash"
_SECRET_NAME = r"(?:pass|_pwd|secret|token|_key)\w{0,40}"
_SECRET = re.compile(rf"(?i){_SECRET_NAME}=(?![\"']?[$`/])\S")
_LEADING_SECRET = re.compile(
    rf"""(?i)(\w*{_SECRET_NAME})=('[^']*'|"[^"$`\\]*"|[\w@%+=:,.!-]+)\s+"""
)


def program_of(line: str) -> str:
    """The name of the program that it is about, past its guards and wrappers."""
    for part in re.split(r"&&|[;|]", _NO_PROGRAM.sub("", line)):
        if _PREPARATION.match(part):
            continue
        for word in part.split():
            name = re.sub(r"\.\w+$", "", word.strip("\"'&").rpartition("/")[2]).lower()
            if word[0] in "<>":
                break
            if "=" in word or word[0] == "-" or _WRAPPER.fullmatch(name):
                continue
            if re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
                return name
    return ""


def _masked(line: str) -> str:
    """With nothing but letters in place of what is quoted or escaped."""
    return _QUOTED.sub(lambda found: "x" * len(found[0]), line)


def with_quiet_guards(line: str) -> str:
    """`test … && work` exits with 1 if there is nothing to do, which is no failure."""
    masked = _masked(line)
    guard = _GUARD.match(masked)
    if not guard:
        return line
    rest = masked[guard.end() :]
    while _COMPOUND.search(rest):
        rest = _COMPOUND.sub("x", rest)
    if _LIST_END.search(rest):  # something runs even if the guard fails
        return line
    return f"{line[: guard.end(1)]} || exit 0; {with_quiet_guards(line[guard.end() :])}"


def has_pipeline(line: str) -> bool:
    return bool(_PIPE.search(_masked(line)))


def with_pipefail(shell: str, line: str) -> list[str] | None:
    """How to start `shell` so that `dump | gzip` fails if `dump` does. None if that cannot be."""
    if _FAILS_BY_DESIGN.search(_masked(line)):
        return None
    name = os.path.basename(os.path.realpath(shell))
    if name in _HAVE_PIPEFAIL:
        return [shell, "-o", "pipefail"]
    if name == "dash" and os.path.exists(_BASH):  # xpg_echo gives bash the `echo` of dash
        return [_BASH, "--posix", "-O", "xpg_echo", "-o", "pipefail"]
    return None


def starts_a_service(line: str) -> bool:
    patterns = (_IN_BACKGROUND, _NOHUP, _DETACHES, _ENDLESS)
    return any(pattern.search(_masked(line)) for pattern in patterns)


def service_settings(shell: str, line: str) -> list[str]:
    """The lines of a systemd unit that run it."""
    kind = "forking" if _DETACHES.search(_masked(line)) else "simple"
    line = _NOHUP.sub("", _IN_BACKGROUND.sub("", line)).strip()
    return [f"Type={kind}", f"ExecStart={shell} -c {unit_word(line).replace('$', '$$')}"]


def unit_word(text: str) -> str:
    return in_double_quotes(text).replace("%", "%%")


def in_double_quotes(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def take_secrets(line: str) -> tuple[dict[str, str], str]:
    """Such as the `PGPASSWORD=…` before a command; and the rest of the line."""
    secrets = {}
    while found := _LEADING_SECRET.match(line):
        name, value = found.groups()
        secrets[name] = value[1:-1] if value[0] in "'\"" else value
        line = line[found.end() :]
    return secrets, line


def seems_to_hold_a_secret(line: str) -> bool:
    return bool(_SECRET.search(line))
