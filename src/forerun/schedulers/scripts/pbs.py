"""A script of #PBS directives, in the forms of PBS Professional and of Torque."""

import re
from collections import defaultdict
from collections.abc import Iterator

from forerun.domain.forecast import Shape
from forerun.domain.plans import Resources
from forerun.schedulers.pbs import pbs_time
from forerun.schedulers.scripts.script import JOB_ID, BatchScript, Start
from forerun.schedulers.scripts.words import Edit, Word
from forerun.schedulers.sizing import whole_mib

_SWITCHES = "fFGhInVxXz"


class PbsScript(BatchScript):
    system, prefix, directive_start = "pbs", "#PBS", r"[ \t]*#PBS"

    def _line_pattern(self) -> str:
        return r"[ \t]*#PBS(?:.*\\\n)*.*\n?|.*\n|.+"  # A directive may be continued.

    def _read(self, directives: list[list[Word]]) -> None:
        self._resources: dict[str, list[Word]] = defaultdict(list)
        options: dict[str, Word] = {}
        for letter, value in (option for line in directives for option in self._parsed(line)):
            if letter == "l":
                self._read_resources(value)
            elif letter == "v":
                pairs = (item.strip().partition("=") for item in value.text.split(","))
                self.exports |= {name: text for name, sign, text in pairs if sign and name}
            else:
                options.setdefault(letter, value)
        self._read_shape()
        if array := options.get("J") or options.get("t"):
            self.array = self.indices(array)
        texts = {letter: word.text for letter, word in options.items()}
        self.name, self.partition, self.shell = texts.get("N"), texts.get("q"), texts.get("S")
        self.shell = self.shell and re.split("[@,]", self.shell)[0]
        # A job starts in the home folder, which most scripts leave at once.
        self.folder = texts.get("d") or (None if "PBS_O_WORKDIR" in self.body else "~")
        self.memory_follows_tasks = True
        sizes = [self._bytes(w) * shares for w, shares in self._memory(self.shape.cpus_per_task)]
        self.asked = Resources(
            cpus=self.shape.cpus_per_task,
            memory_bytes=int(sizes[0]) or None if sizes else None,
            time_s=next(map(self._seconds, self._resources["walltime"]), None) or None,
        )

    def _parsed(self, words: list[Word]) -> Iterator[tuple[str, Word]]:
        words.reverse()
        while words:
            word = words.pop()
            if not (spelt := re.match(rf"-[{_SWITCHES}]*([A-Za-z])", word.text)):
                raise self.unreadable(word, "an option, such as -l walltime=1:00:00")
            if spelt[1] not in _SWITCHES:
                if not (value := word[spelt.end() :]).text and not words:
                    raise self.error(word.line, f"-{spelt[1]} has no value.")
                yield spelt[1], value if value.text else words.pop()

    def _read_resources(self, listed: Word) -> None:
        for item in listed.find_all(r"\s*([^,]+)"):
            name = item.text.partition("=")[0]
            value = item[len(name) + 1 :]
            if name in ("select", "nodes"):
                if "+" in value.text:
                    message = "Chunks of several kinds can't be planned as one. Plan each."
                    raise self.error(item.line, message)
                for part in value.find_all("([^:]+)"):
                    key, sign, _ = part.text.partition("=")
                    if sign:
                        self._resources[f"chunk {key}"].append(part[len(key) + 1 :])
                    elif part.places[0] == value.places[0] and not key[0].isalpha():
                        self._resources["chunks"].append(part)
            if not value.text and name in ("select", "nodes", "ncpus", "mem", "pmem", "walltime"):
                raise self.error(item.line, f"{name} has no value.")
            self._resources[name].append(value)

    def _number(self, *names: str) -> int:
        words = [word for name in names for word in self._resources[name]]
        return self.count(words[0], 0) if words else 0

    def _read_shape(self) -> None:
        nodes = self._number("chunks") or 1
        cores = self._number("chunk ncpus", "chunk ppn", "ncpus") or 1
        # Torque's ppn counts either the ranks of an MPI job or the cores of any other.
        ranks = cores if self._resources["chunk ppn"] and self.starts_mpi else 1
        ranks = self._number("chunk mpiprocs") or ranks
        gpus = nodes * self._number("chunk ngpus", "chunk gpus", "ngpus")
        tasks = self._number("procs") or nodes * ranks
        self.most_nodes = self._number("procs") or nodes
        self.shape = Shape(
            nodes=nodes, tasks=tasks, cpus_per_task=max(cores // ranks, 1), gpus=gpus
        )
        whole_nodes = any("excl" in word.text for word in self._resources["place"])
        stated = any(self._resources[name] for name in ("chunk ncpus", "chunk ppn", "ncpus"))
        self.keeps_cpus = self.starts_mpi or whole_nodes or not stated or cores % ranks > 0

    def _memory(self, cpus: float) -> list[tuple[Word, float]]:
        """Each amount, and how many times a node gets it."""
        node_cpus = cpus * (self.shape.tasks // self.most_nodes)
        shares = {"chunk mem": 1, "mem": 1 / self.most_nodes, "pmem": node_cpus}
        return [(word, n) for name, n in shares.items() for word in self._resources[name]]

    def _bytes(self, word: Word) -> int:
        if not (spelt := re.fullmatch(r"([0-9]{1,15})([kmgtp]?)([bw]?)", word.text.lower())):
            raise self.unreadable(word, "a size in whole units, such as 4gb or 1500mb")
        power = "kmgtp".index(spelt[2]) + 1 if spelt[2] else 0
        return (int(spelt[1]) << 10 * power) * (8 if spelt[3] == "w" else 1)

    def _seconds(self, word: Word) -> int:
        if not re.fullmatch(r"[0-9]{1,9}(?::[0-9]{1,6}){0,3}(?:\.[0-9]+)?", word.text):
            raise self.unreadable(word, "a time such as 2:30:00")
        fields = reversed(word.text.partition(".")[0].split(":"))
        return sum(int(n) * unit_s for n, unit_s in zip(fields, (1, 60, 3600, 86400), strict=False))

    def _changes(self, new: Resources) -> Iterator[Edit | str]:
        found, cpus = self._resources, new.cpus or self.shape.cpus_per_task
        cores = [*found["chunk ncpus"], *found["chunk ppn"], *found["ncpus"]]
        if new.cpus:
            yield from ((word, f"{cpus * self.shape.tasks_per_node:.0f}") for word in cores)
            yield from ((word, f"{cpus:.0f}") for word in found["chunk ompthreads"])
        before = self._memory(self.shape.cpus_per_task)
        for (word, shares), (_, old_shares) in zip(self._memory(cpus), before, strict=True):
            if size := new.memory_bytes or (shares != old_shares and self.asked.memory_bytes):
                yield word, f"{whole_mib(size / shares)}mb"
        if new.memory_bytes and not before and found["select"]:
            # With select, qsub refuses memory that is asked for outside of it.
            yield found["select"][0].end, f":mem={whole_mib(new.memory_bytes)}mb"
        elif new.memory_bytes and not before:
            yield f"-l mem={whole_mib(new.memory_bytes * self.most_nodes)}mb"
        if new.time_s:
            yield from ((word, pbs_time(new.time_s)) for word in found["walltime"])
            yield from [f"-l walltime={pbs_time(new.time_s)}"] * (not found["walltime"])

    def variables(self, start: Start) -> dict[str, str]:
        node_cpus = start.cpus * self.shape.tasks_per_node
        found: dict[str, object] = {
            "JOBID": f"{JOB_ID}.{start.host}",
            "JOBNAME": self.name or self.path.name,
            "ENVIRONMENT": "PBS_BATCH",
            "O_WORKDIR": start.submit_folder,
            "O_HOST": start.host,
            "NUM_NODES": self.shape.nodes,
            "NUM_PPN": node_cpus,
            "NP": start.cpus * self.shape.tasks,
        }
        found |= {"QUEUE": self.partition} if self.partition else {}
        if start.index is not None:
            found |= dict.fromkeys(("ARRAY_INDEX", "ARRAYID"), start.index)
        threads = str(start.cpus if self._resources["chunk ompthreads"] else node_cpus)
        return {"NCPUS": threads} | {f"PBS_{name}": str(value) for name, value in found.items()}

    def host_file(self, start: Start) -> tuple[str, int]:
        """Torque lists each core, and PBS Professional each rank."""
        return "PBS_NODEFILE", self.shape.tasks * (start.cpus if self._resources["nodes"] else 1)
