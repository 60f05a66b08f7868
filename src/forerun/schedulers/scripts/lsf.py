"""A script of #BSUB directives."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from forerun.domain.errors import BadFile
from forerun.domain.forecast import Shape
from forerun.domain.plans import Resources
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB
from forerun.schedulers.lsf import lsf_time
from forerun.schedulers.scripts.script import JOB_ID, BatchScript, Start
from forerun.schedulers.scripts.words import Edit, Word
from forerun.schedulers.sizing import whole_mib

_AMOUNT = r"[^\s:,/\]|&)]*"


class LsfScript(BatchScript):
    system, prefix, directive_start = "lsf", "#BSUB", r"[ \t]*#BSUB"

    def _read(self, directives: list[list[Word]]) -> None:
        self._options: dict[str, list[Word]] = defaultdict(list)
        for name, value in (option for line in directives for option in self._parsed(line)):
            self._options[name].append(value)
        self._read_shape()
        texts = {name: words[0].text for name, words in self._options.items() if words}
        self.name = texts["J"].partition("[")[0] if "J" in texts else None
        if arrays := self._inside("J", r"\[([^\]]*)"):
            self.array = self.indices(arrays[0])
        self.partition, self.folder, self.stdin = texts.get("q"), texts.get("cwd"), texts.get("i")
        self._limits = self._inside("M", r"^([^!]*)")
        self._reserved = self._inside("R", rf"rusage\s*\[[^\]]*?\bmem\s*=\s*({_AMOUNT})")
        self._per_slot = bool(self._inside("R", rf"\bmem\s*=\s*{_AMOUNT}/(task)"))
        self.memory_follows_tasks = self._per_slot
        sizes = [
            self._bytes(word) * self._shares(self.shape.cpus_per_task) for word in self._reserved
        ]
        sizes += map(self._bytes, self._limits)
        self.asked = Resources(
            cpus=self.shape.cpus_per_task,
            memory_bytes=sizes[0] or None if sizes else None,
            time_s=next(map(self._seconds, self._inside("W", "^([^/]*)")), None) or None,
        )
        slots = self.shape.tasks * self.shape.cpus_per_task
        if self._reserved and slots > 1 and not self._inside("R", "/(task|host|job)"):
            self.caveat = (
                "Each LSF site chooses whether rusage[mem] counts for each slot or for the host. "
                "The amount is for the host, which is safe either way. If yours counts it for "
                "each slot, write /task after the amount and plan again."
            )

    def _parsed(self, words: list[Word]) -> Iterator[tuple[str, Word]]:
        words.reverse()
        while words:
            word = words.pop()
            if not (spelt := re.match(r"-([MWn](?=[0-9])|R|[A-Za-z_]+)", word.text)):
                raise self.unreadable(word, "an option, such as -W 1:30")
            value = word[spelt.end() :]
            if not value.text and words and not words[-1].text.startswith("-"):
                value = words.pop()
            if not value.text and spelt[1] in ("M", "W", "n", "R", "J", "q"):
                raise self.error(word.line, f"-{spelt[1]} has no value.")
            yield spelt[1], value

    def _inside(self, name: str, pattern: str) -> list[Word]:
        return [part for word in self._options[name] for part in word.find_all(pattern)]

    def _read_shape(self) -> None:
        def first(name: str, pattern: str, least: int = 1) -> int:
            return next((self.count(word, least) for word in self._inside(name, pattern)), 0)

        slots = first("n", "^([^,]*)") or 1
        each = first("R", r"\bptile\s*=\s*([0-9]+)")
        nodes = first("nnodes", "(.+)") or (-(-slots // each) if each else 1)
        # Slots are the ranks of an MPI job, and the cores of any other.
        tasks = max(slots, nodes) if self.starts_mpi or nodes > 1 else 1
        one_host = first("R", r"\bhosts\s*=\s*([0-9]+)") == 1
        self.most_nodes = nodes if each or one_host else max(tasks if slots > 1 else 1, nodes)
        gpus = first("gpu", r"\bnum=([0-9]+)", 0) or int(bool(self._options["gpu"]))
        gpus *= tasks if self._inside("gpu", r"\bnum=[0-9]+/(task)") else nodes
        card = next((word.text for word in self._inside("gpu", r"\bgmodel=([^:]+)")), None)
        cpus = max(slots // tasks, 1)
        self.shape = Shape(nodes=nodes, tasks=tasks, cpus_per_task=cpus, gpus=gpus, gpu_type=card)
        tied = self._options["x"] or self._inside("n", "(,)") or self._inside("R", r"(affinity)")
        self.keeps_cpus = tasks > 1 or bool(tied or self._options["nnodes"])

    def _shares(self, cpus: float) -> int:
        return int(cpus) * (self.shape.tasks // self.most_nodes) if self._per_slot else 1

    def _bytes(self, word: Word) -> int:
        spelt = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]*)?)(?:([KMGTP])B?)?", word.text.upper())
        if not spelt:
            raise self.unreadable(word, "a size such as 4GB or 1500MB")
        return int(float(spelt[1]) * (1024 << 10 * "KMGTP".index(spelt[2] or _site_unit())))

    def _seconds(self, word: Word) -> int:
        if not (spelt := re.fullmatch(r"(?:([0-9]{1,6}):)?([0-9]{1,9})", word.text)):
            raise self.unreadable(word, "a time such as 90 (minutes) or 1:30 (hours and minutes)")
        return 3600 * int(spelt[1] or 0) + 60 * int(spelt[2])

    def _changes(self, new: Resources) -> Iterator[Edit | str]:
        """Every amount gets a unit, since the site chooses that of a bare number."""
        if new.cpus:
            slots = f"{new.cpus * self.shape.tasks:.0f}"
            yield from ((word, slots) for word in self._options["n"])
            yield from ((word, slots) for word in self._inside("R", r"\bptile\s*=\s*([0-9]+)"))
            yield from [f'-n {slots} -R "span[hosts=1]"'] * (not self._options["n"])
        shares = self._shares(new.cpus or self.shape.cpus_per_task)
        moved = shares != self._shares(self.shape.cpus_per_task)
        if size_bytes := new.memory_bytes or (moved and self.asked.memory_bytes):
            whole = f"{whole_mib(size_bytes)}MB"
            hosts = self._inside("R", r"\bmem\s*>=?\s*([0-9.]+[KMGTP]?B?)")
            yield from ((word, whole) for word in (*self._limits, *hosts))
            yield from ((word, f"{whole_mib(size_bytes / shares)}MB") for word in self._reserved)
            if not self._limits and not self._reserved:
                yield f'-M {whole} -R "rusage[mem={whole}]"'
        if new.time_s:
            yield from ((word, lsf_time(new.time_s)) for word in self._inside("W", "^([^/]*)"))
            yield from [f"-W {lsf_time(new.time_s)}"] * (not self._options["W"])

    def variables(self, start: Start) -> dict[str, str]:
        slots = start.cpus * self.shape.tasks
        found: dict[str, object] = {
            "JOBID": JOB_ID,
            "JOBNAME": self.name or self.path.name,
            "JOBINDEX": start.index or 0,
            "JOBINDEX_END": self.array[-1] if self.array else 0,
            "HOSTS": " ".join([start.host] * slots),
            "MCPU_HOSTS": f"{start.host} {slots}",
            **dict.fromkeys(("DJOB_NUMPROC", "MAX_NUM_PROCESSORS"), slots),
        }
        found |= {"QUEUE": self.partition} if self.partition else {}
        return {"LS_SUBCWD": start.submit_folder} | {f"LSB_{k}": str(v) for k, v in found.items()}

    def host_file(self, start: Start) -> tuple[str, int]:
        return "LSB_DJOB_HOSTFILE", start.cpus * self.shape.tasks


def _site_unit() -> str:
    """That of a bare number. LSF 10 is installed with MB."""
    with suppress(BadFile, KeyError):
        settings = read_text(os.path.join(os.environ["LSF_ENVDIR"], "lsf.conf"), MIB)
        if found := re.search(r'(?m)^LSF_UNIT_FOR_LIMITS="?([KMGTP])', settings.upper()):
            return found[1]
    return "M"
