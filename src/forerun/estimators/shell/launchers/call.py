"""What a launcher's module is given. It yields shell code to run, and is sent each exit status."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

from forerun.estimators.probing import untrusted
from forerun.estimators.shell.channel import Channel, quote
from forerun.estimators.shell.commands import Unreadable
from forerun.estimators.shell.tasks import TaskList


class Step(NamedTuple):
    code: str
    is_ours: bool = False  # The real job would not spend this time.


Listing = Generator[Step, int, TaskList]


@dataclass(kw_only=True)
class Call:
    prefix: list[str]  # such as `nice -n 5`
    words: list[str]
    channel: Channel
    overheads_s: dict[str, tuple[float, float]]  # each launcher's own costs, measured only once
    stdin: str | None = None  # the file that now holds its standard input

    def program(self, *arguments: object) -> str:
        return quote(*self.prefix, self.words[0], *arguments)

    def output(
        self, code: str, failure: str, *, is_ours: bool = False
    ) -> Generator[Step, int, str]:
        path = self.channel.new_path()
        if (yield Step(f"{{ {code}; }} >|{quote(path)}", is_ours)):
            raise Unreadable(failure)
        return os.fsdecode(untrusted.written(path))

    def standard_input(self) -> Generator[Step, int, str]:
        self.stdin = str(path := self.channel.new_path())
        yield Step(f"cat >|{quote(path)}")
        return os.fsdecode(untrusted.written(path))


def split(text: str, separator: str) -> list[str]:
    return text.removesuffix(separator).split(separator) if text else []
