"""Settings: the caller's options, then FORERUN_* variables, then the user's forerun.toml.

Nothing is read from the job's folder, or a cloned repository could loosen its own sandbox.
"""

import os
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, get_args
from urllib.parse import urlsplit

import platformdirs

from forerun.domain.errors import BadFile, UsageError
from forerun.domain.notices import Confidence
from forerun.domain.text_files import read_text
from forerun.domain.workload import LlmServer, Policy, SandboxChoice
from forerun.requests.values import duration_s, named, number, one_of, switch

T = TypeVar("T")

NAMES = (
    *("budget", "sandbox", "network", "leap_with_network"),
    *("total_budget", "reprofiles", "min_confidence", "background", "history", "history_limit"),
    *("llm_url", "llm_model", "llm_key", "llm_timeout", "llm_routes"),
    *("embedding_model", "embedding_url", "via_program"),
)


def home() -> Path:
    """The folder of the history."""
    if given := os.environ.get("FORERUN_HOME"):
        return Path(given).absolute()
    return _outside_the_job(platformdirs.user_data_path("forerun", appauthor=False), ".local/share")


def settings_path() -> Path:
    folder = platformdirs.user_config_path("forerun", appauthor=False)
    return _outside_the_job(folder, ".config") / "forerun.toml"


def _outside_the_job(folder: Path, usual: str) -> Path:
    """A relative HOME or XDG variable would point into the job's folder."""
    if folder.is_absolute():
        return folder
    import pwd

    return Path(pwd.getpwuid(os.getuid()).pw_dir, usual, "forerun")


def read_policy(options: Mapping[str, object], *, budget_s: float = Policy.budget_s) -> Policy:
    """The policy in force. An option that is None or missing was not given."""
    path = settings_path()
    stored = _read_file(path)

    def setting(name: str, read: Callable[[object], T], default: T) -> T:
        variable = f"FORERUN_{name.upper()}"
        for origin, given in (
            (name, options.get(name)),
            (variable, os.environ.get(variable) or None),
            (f"{name} in {path}", stored.get(name)),
        ):
            if given is not None:
                return named(origin, read, given)
        return default

    defaults = Policy(budget_s=budget_s)
    network = setting("network", switch, defaults.network)
    consent = setting("leap_with_network", switch, defaults.leap_with_network)
    if consent and not network and options.get("leap_with_network") is not None:
        raise UsageError("--leap-with-network applies only with --network. Give both or neither.")
    llm = None
    if url := setting("llm_url", _url, ""):
        llm = LlmServer(
            url=url,
            model=setting("llm_model", _word, "") or None,
            key=setting("llm_key", _word, "") or None,
            timeout_s=setting("llm_timeout", duration_s, LlmServer.timeout_s),
            embedding_model=setting("embedding_model", _word, "") or None,
            embedding_url=setting("embedding_url", _url, "") or None,
            routes=setting("llm_routes", switch, LlmServer.routes),
        )
    budget_s = setting("budget", duration_s, defaults.budget_s)
    return Policy(
        budget_s=budget_s,
        total_budget_s=max(setting("total_budget", duration_s, defaults.total_budget_s), budget_s),
        reprofiles=setting("reprofiles", _count, defaults.reprofiles),
        min_confidence=setting("min_confidence", one_of(get_args(Confidence)), "low"),
        background=setting("background", switch, defaults.background),
        history=setting("history", switch, defaults.history),
        history_limit=setting("history_limit", _count, defaults.history_limit),
        llm=llm,
        sandbox=setting("sandbox", one_of(get_args(SandboxChoice)), defaults.sandbox),
        network=network,
        leap_with_network=consent and network,
    )


def via_program() -> str:
    """forerun's path at the other end of --via, or nothing."""
    given = os.environ.get("FORERUN_VIA_PROGRAM") or _read_file(settings_path()).get("via_program")
    return named("via_program", _word, given) if given else ""


def _count(given: object) -> int:
    count = number(given, "a whole number")
    if not count.is_integer() or not 0 <= count < 1e12:
        raise UsageError(f"{given!r} must be a whole number, 0 or more.")
    return int(count)


def _word(given: object) -> str:
    if not isinstance(given, str) or not given.strip().isprintable():
        raise UsageError("It must be one line of text.")  # It may be a key, so it is not shown.
    return given.strip()


def _url(given: object) -> str:
    url = _word(given)
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc:
            return url
    raise UsageError("Write it like http://localhost:11434/v1, and put any key in llm_key.")


def _read_file(path: Path) -> dict[str, object]:
    if not os.path.exists(path):  # Also another user's HOME, as after `su`.
        return {}
    try:
        table = tomllib.loads(read_text(path, 2**20))
    except BadFile as error:
        raise UsageError(error.message) from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Write lines like budget = "90s" or network = true.'
        ) from None
    stored: dict[str, object] = {}
    for key, given in table.items():
        name = key.replace("-", "_")  # as the flag is spelt
        if name not in NAMES:
            raise UsageError(
                f"{key!r} in {path} is not a setting. "
                f"The settings are {', '.join(NAMES)}, with no [section] above them."
            )
        if name in stored:
            raise UsageError(f"{path} sets {name} twice. Remove one.")
        stored[name] = given
    return stored
