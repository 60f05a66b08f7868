"""The scripts that a job's shells run, each rewritten once for all its trials."""

import os
from pathlib import Path

from forerun.estimators.shell.channel import quote
from forerun.estimators.shell.commands import ShellCall
from forerun.estimators.shell.script import Site, rewrite

HOOKS = Path(__file__).with_name("hooks.sh")


class Scripts:
    def __init__(self, folder: Path) -> None:
        self.sites: list[Site] = []
        self.functions: set[str] = set()
        self._folder = folder
        self._copies: dict[tuple[bytes, str], tuple[Path, list[Site]]] = {}
        folder.mkdir()
        (folder / HOOKS.name).write_bytes(HOOKS.read_bytes())

    def add_site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def copy(self, text: bytes, path: str | None, caller: Site) -> tuple[Path, list[Site]]:
        """The rewritten script and its sites. Raises `Unreadable`."""
        # Each task of a launcher has its own text, and all are to count as one command.
        key = path or f"{caller.key}/code"
        if (text, key) not in self._copies:
            name = os.path.basename(path) if path else caller.where
            script = rewrite(text, name, key=key, path=path, first_site=len(self.sites))
            self.sites += script.sites
            self.functions |= script.functions
            (
                copy := self._folder / f"{len(self._copies)}-{name[-40:].replace('/', '')}"
            ).write_bytes(script.text)
            self._copies[text, key] = copy, script.sites
        return self._copies[text, key]

    def preamble(self, channel: Path, span: int) -> str:
        hooks = quote(self._folder / HOOKS.name)
        return f"__fr_dir={quote(channel)} __fr_at={span}; . {hooks}"

    def command(self, call: ShellCall, copy: Path, channel: Path, span: int) -> list[str]:
        code = f"{self.preamble(channel, span)}; . {quote(copy)}"
        return [*call.shell, "-c", code, *call.arguments]
