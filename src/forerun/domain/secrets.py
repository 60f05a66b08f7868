"""Take passwords and keys out of text that is stored, served, sent or put in a report."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "***"
_SHORTEST = 6  # A shorter value would match all over, so it is masked only where it stands.
# These mark a secret whatever follows them, unless that is a setting, as in `password_length`.
_PLAINLY = r"(?:passw(?:or)?d|passphrase|(?:api|access|private)[_-]?key)s?"
_SETTING = r"(?:file|path|dir|len|length|size|count|stdin)(?![a-z])"
# After any other name, only a number or a stage, since `token_limit` and `key_size` are no secrets.
_VARIANT = r"(?:[_-]?v?\d{1,3}|[_-](?:prod|production|dev|test|staging|live|old|new|read|write))?"
_NAME = (
    rf"(?:[\w.-]{{0,60}}(?:{_PLAINLY}(?:[_-](?!{_SETTING})\w{{1,30}})?|secrets?|token|credentials?"
    r"|authorization|cookie|signature|secret[_-]\w{1,30}|(?-i:[a-z](?:Key|Pass|Pwd)))"
    rf"|(?:[\w.-]{{0,60}}[_.-])?(?:pass|pwd|pw|key|auth|pat|dsn|sig)){_VARIANT}"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
# The closing quote may be gone from a line that was cut short.
_QUOTED = r"""[rbfu]{0,2}(?:"{3}[^"]*"{0,3}|'{3}[^']*'{0,3}|"[^"\n]*"?|'[^'\n]*'?)"""
_VALUE = rf"""({_QUOTED}|[^\s"'&;,)]+)"""
_SORT_KEY = r"(?<=, )key=[a-z_][\w.]*[ ,()]"
# Every pattern holds one of these. Most text has none, and is spared the patterns' compiling.
_SIGNS = re.compile(
    r"pass|pw|secret|token|credential|key|auth|cookie|sig|pat\b|dsn|bearer|basic|://|hooks|-u"
    r"|mysql|mariadb|sk-|hf_|gh._|pat_|xox|akia|aiza|eyj"
)
_PATTERNS = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----([\w\s+/=\\]+)",
    r"\b(?:bearer|basic|authorization:\s*token)\s+([\w.~+/=-]{8,})",
    # In code: a typed name, a pair of user and password, and a variable's or option's default.
    rf"(?<![\w.-]){_NAME}[ \t]*:[ \t]*[\w.\[\]| ]{{1,40}}=[ \t]*({_QUOTED})",
    rf"auth[ \t]*[=(][ \t]*\(?[^,()\n]{{1,200}},[ \t]*({_QUOTED})",
    rf"\([\"']-*{_NAME}[\"'],[ \t]*(?:[^()\n]{{0,100}}default=)?({_QUOTED})",
    # A value on the next line, and values in brackets.
    rf"(?<![\w.-]){_NAME}[\"']?\]?[ \t]*[=:][ \t]*\\?\n\s*({_QUOTED})",
    rf"(?<![\w.-]){_NAME}[\"']?\]?[ \t]*[=:][ \t]*[(\[]\s*({_QUOTED}(?:[\s,]*{_QUOTED})*)",
    rf"(?<![\w.-])(?!{_SORT_KEY})-*{_NAME}[\"']?\]?[ \t]*[=:][ \t]*"
    rf"(?!bearer |basic |=){_VALUE}",
    rf"(?<![\w.-])--?{_NAME}[ \t]+(?!-){_VALUE}",
    # In JSON and YAML: the next word of a list, and the value of a named variable.
    rf"(?<![\w.-])--?{_NAME}[\"']?(?:,\s*(?=[\"'])|\n[ \t]*- )(?![\"']?--){_VALUE}",
    rf"\bname[\"']?: [\"']?{_NAME}[\"']?,?\s+[\"']?value[\"']?: {_VALUE}",
    r"://(?:[^\s/:@]{0,200}:)?([^\s/]{1,500})@",
    r"(?:hooks\.slack\.com/services|/api/webhooks)/([\w/-]+)",
    r"(?<!\S)(?:-u|--user)[ =][^\s:]{1,200}:(\S+)",
    r"\b(?:mysql\w*|mariadb\S*|sshpass)\b[^\n|;]{0,300}? -p ?(\S+)",
    r"\b((?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-)[\w-]{16,}|AKIA[0-9A-Z]{16}"
    r"|AIza[\w-]{35})",
    r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
)
# Fields that hold our own words, or that entries are looked up by. All other text is masked.
_NEVER_MASKED = frozenset(
    (
        *("id", "kind", "status", "method", "confidence", "code", "sandbox", "entries"),
        *("machine", "host", "cwd", "job", "family", "fingerprint"),
    )
)


def is_secret_name(name: str) -> bool:
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME.fullmatch(name))


class Scrubber:
    """Knows a job's own secrets from its command and environment, and others by their look."""

    def __init__(self, command: Sequence[str] = (), env: Mapping[str, str] | None = None) -> None:
        self._command = command
        self._hidden = {at: word for at, word in enumerate(command) if _is_secret(command, at)}
        values = [value for name, value in (env or {}).items() if is_secret_name(name)]
        values += self._hidden.values()
        for word in command:
            values += (m[1].strip("'\"") for p in _patterns(word) for m in p.finditer(word))
        spelt = {form for value in values if len(value) >= _SHORTEST for form in _spellings(value)}
        self._values = sorted(spelt, key=len, reverse=True)

    def words(self) -> tuple[str, ...]:
        return tuple(self._word(at, word) for at, word in enumerate(self._command))

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        for pattern in _patterns(text):
            text = pattern.sub(_masked, text)
        return text

    def within(self, result: T, *, but: tuple[str, ...] = ()) -> T:
        """A copy of a result, or of its plain form, with the text at every depth masked.

        All that is stored, served or put in a report passes through here.
        """
        masked: Any = result
        if isinstance(result, str) and not isinstance(result, Enum):
            masked = self.text(result)
        elif type(result) in (list, tuple):
            masked = type(masked)(self.within(item) for item in masked)
        elif isinstance(result, tuple):  # A named one.
            masked = masked._replace(**self.within(masked._asdict()))
        elif isinstance(result, dict):
            masked = {
                key: item if key in _NEVER_MASKED or key in but else self._field(key, item)
                for key, item in result.items()
            }
        elif is_dataclass(result):
            parts = {part.name: getattr(result, part.name) for part in fields(result) if part.init}
            masked = replace(masked, **self.within(parts, but=but))
        return cast("T", masked)

    def _field(self, name: object, value: T) -> T | str:
        """Such as a variable in a plan's environment."""
        named = isinstance(name, str) and name.isupper() and is_secret_name(name)
        return MASK if named and isinstance(value, str) else self.within(value)

    def _word(self, at: int, word: str) -> str:
        if at in self._hidden:
            return MASK
        name, equals, _ = word.partition("=")
        # A whole word's value may hold spaces or commas, where the patterns would stop.
        return f"{name}={MASK}" if equals and is_secret_name(name) else self.text(word)


def _patterns(text: str) -> list[re.Pattern[str]]:
    return [re.compile(p, re.IGNORECASE) for p in _PATTERNS] if _SIGNS.search(text.lower()) else []


def _spellings(value: str) -> set[str]:
    """A value as it stands, and as it is escaped for JSON, a shell, YAML, Kubernetes or systemd."""
    quoted = (
        value,
        json.dumps(value)[1:-1],
        value.replace("'", "'\"'\"'"),
        value.replace("'", "''"),
    )
    doubled = {form.replace("$", "$$") for form in quoted}
    return {*quoted, *doubled, *(form.replace("%", "%%") for form in doubled)}


def _is_secret(command: Sequence[str], at: int) -> bool:
    flag, word = command[at - 1] if at else "", command[at]
    if flag.startswith("-") and is_secret_name(flag) and not word.startswith("--"):
        return True
    if flag in ("-u", "--user") and ":" in word:
        return True
    asks = any(re.search(r"(?:^|/)(?:mysql\w*|mariadb\S*|sshpass)$", w) for w in command[:3])
    return asks and (flag == "-p" or (word.startswith("-p") and len(word) > 2))


def _masked(found: re.Match[str]) -> str:
    start, end = (edge - found.start() for edge in found.span(1))
    return found[0][:start] + MASK + found[0][end:]
