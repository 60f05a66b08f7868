"""ffmpeg prints how far it has got, and says how far it has to go elsewhere."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from forerun.estimators.progress.pace import Gauge

_CLOCK = r"(\d+(?::\d\d){0,2}(?:\.\d+)?)"
_POSITION = re.compile(rf"time={_CLOCK}\s")
_FRAME = re.compile(r"frame= *(\d+)\s")
_DURATION = re.compile(rf"Duration: {_CLOCK}")
_SOURCE_DURATION = re.compile(rf"[=:](?:d|duration)={_CLOCK}")
# With these the output's length is not the input's.
_RETIMES = re.compile(r"^-(stream_loop|shortest|sseof|fs|itsscale)$|setpts|atempo|trim=|concat=")


class Media:
    def __init__(self, words: Sequence[str]) -> None:
        self._options = dict(pairwise(words))
        self._input_s = [_seconds(m[1]) for word in words for m in _SOURCE_DURATION.finditer(word)]
        self._gauge = Gauge(name="ffmpeg's position in its output", follows_data=True)
        self._retimed = "-loop" in words or any(map(_RETIMES.search, words))
        self._unended = ""
        # The input's offset tells the same, unless only a part of it is wanted.
        cuts = {"-t", "-to", "-ss", "-frames:v", "-frames", "-vframes"} & set(words)
        self.reads_whole_input = not cuts and not self._retimed

    def read(self, at_s: float, text: str) -> None:
        *lines, rest = re.split(r"(?<=[\r\n])", self._unended + text)
        text, self._unended = "".join(lines), rest[-400:]
        self._input_s += map(_seconds, _DURATION.findall(text))
        shares = []
        frames = next(
            filter(None, map(self._options.get, ("-frames:v", "-frames", "-vframes"))), ""
        )
        if frames.isdecimal() and int(frames) and (done := _FRAME.findall(text)):
            shares.append(int(done[-1]) / int(frames))
        if (length_s := self.length_s()) and (positions := _POSITION.findall(text)):
            shares.append(_seconds(positions[-1]) / length_s)
        if shares:
            self._gauge.note(at_s, max(shares))

    def gauges(self) -> Iterator[Gauge]:
        yield self._gauge

    def length_s(self) -> float | None:
        start_s, stop_s, wanted_s = (self._time_s(flag) for flag in ("-ss", "-to", "-t"))
        whole_s = None if self._retimed else max(self._input_s, default=None)
        ends_s = [end_s - (start_s or 0) for end_s in (whole_s, stop_s) if end_s]
        return min((s for s in (*ends_s, wanted_s) if s and s > 0), default=None)

    def _time_s(self, flag: str) -> float | None:
        found = re.fullmatch(rf"{_CLOCK}s?", self._options.get(flag, ""))
        return _seconds(found[1]) if found else None


def _seconds(clock: str) -> float:
    return float(sum(float(part) * 60**i for i, part in enumerate(reversed(clock.split(":")))))
