"""What the errors of one cause have in common: their words, without what names one job's data."""

import re
from functools import lru_cache
from http import HTTPStatus

_BLANK = "…"
_MOST_READ = 1000  # of a line
_MOST_KEPT = 300
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# In these, what is quoted or dotted is a name in the code, and so a part of the cause.
_NAMES_CODE = re.compile(r"(Attribute|Import|Key|ModuleNotFound|Name|Type|UnboundLocal)Error: ")
_CHATTER = re.compile(r"\s|.{0,40}\b(DEBUG|INFO|NOTICE)\b")
_JOB_ID = re.compile(r"(?:(?<=\bjob )|(?<=the first is ))[^\s,]+")
_STATUS = "|".join(re.escape(f"{each.value} {each.phrase}") for each in HTTPStatus)
_PART = re.compile(
    rf"""
    (?P<cause>
        \b(?:status|code|errno|error|signal|sqlstate|status_code)\W{{1,3}}\d{{1,5}}\b(?![.-]\w)
      | \b(?:(?:http|api|response|\w+(?:response|status))[\w/.]*|answered|returned|got|with)
        \W{{1,3}}[1-5]\d\d\b(?![.-]\w)                              # HTTP 503
      | \b(?:{_STATUS}|[45]\d\d\ (?:client|server)\ error)          # 404 Not Found
      | ['"]?\b(?:error|message|reason|code|detail)['"]?[:=]\ ?['"] # words in quotes follow
      | ^\w+(?:error|exception):\ ['"](?=[^'"]*\ [^'"]*['"]$)       # ... as here
      | ^(?-i:[A-Z]\w*[a-z]\d*):                                    # the class, such as Http404
    )
    | (?P<data>
        \b[a-z]+://[^\s'"<>]*[^\s'"<>.,:;)]                         # a URL
      | \b(?:(?:mon|tue|wed|thu|fri|sat|sun),?\ )?(?:\d+\ )?
        (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\ +\d+   # a date
      | (?<==\()[^()]*(?=\))                                        # Key (name)=(Ann)
    )
    | (?P<quoted>(?<!\w)(?:'[^']*'|"[^"]*"|“[^”]*”|\u2018[^\u2019]*\u2019)(?!\w))
    | [\w@/\\~%+-]+(?:[.:'][\w@/\\~%+-]+)*                          # a word
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DATA_WORD = re.compile(r"[\d@\\]|^~?/|/.*[/.]|^[a-f]{8,}$")
_FILE_OR_HOST = re.compile(r"\.[a-z]{2,7}$")
_BLANKS = re.compile(rf"{_BLANK}(?:[\s,.:]+{_BLANK})+")


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


@lru_cache(maxsize=1000)
def error_pattern(kind: str, message: str) -> str:
    """The lines that tell the cause, with a blank for each id, address, path and amount.

    Status codes stay, since a 503 and a 401 call for different things.
    """
    if kind == "dependency":
        message = _JOB_ID.sub(_BLANK, message)
    lines = [line for line in uncoloured(message).splitlines() if line.strip()]
    if not lines:
        return ""
    if kind == "exit":
        return _of_program(lines)
    if lines[0].endswith(":"):  # it only announces the cause
        return "\n".join(map(_of_line, lines[:2]))
    return _of_line(lines[0])


def _of_program(lines: list[str]) -> str:
    """Any of its last words may be the cause: the very last is often only "failed"."""
    ending, _, first = lines[0].partition(": ")
    telling = [line for line in (first, *lines[1:]) if line and not _CHATTER.match(line)]
    words = "\n".join(dict.fromkeys(map(_of_line, telling or lines[1:][-1:] or [first])))
    return f"{ending}: {words}" if words else ending


def _of_line(line: str) -> str:
    names_code = bool(_NAMES_CODE.match(line))

    def blanked(part: re.Match[str]) -> str:
        text = part[0]
        if part["cause"]:
            return text
        if part["data"] or _DATA_WORD.search(text):
            return _BLANK
        is_name = part["quoted"] or _FILE_OR_HOST.search(text)
        return _BLANK if is_name and not names_code else text

    words = _PART.sub(blanked, line[:_MOST_READ]).split()
    return _BLANKS.sub(_BLANK, " ".join(words))[:_MOST_KEPT]
