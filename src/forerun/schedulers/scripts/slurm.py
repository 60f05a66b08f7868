"""A script of #SBATCH directives."""

import math
import re
import shlex
from collections.abc import Iterator

from forerun.domain.forecast import Shape
from forerun.domain.plans import Resources
from forerun.domain.units import MIB
from forerun.schedulers.scripts.script import JOB_ID, BatchScript, Start
from forerun.schedulers.scripts.words import Edit, Word
from forerun.schedulers.sizing import whole_mib
from forerun.schedulers.slurm import slurm_options, slurm_time

_SHORT = {
    "a": "array",
    "c": "cpus-per-task",
    "D": "chdir",
    "G": "gpus",
    "i": "input",
    "J": "job-name",
    "n": "ntasks",
    "N": "nodes",
    "p": "partition",
    "t": "time",
}
_SHORT_SWITCHES = "hHkOQsvVW"
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_READ = (
    *_SHORT.values(),
    *_MEMORY,
    *("cpus-per-gpu", "gpus-per-node", "gpus-per-task", "gres", "ntasks-per-node", "export"),
    *("ntasks-per-gpu", "signal", "time-min"),
)
_SPELLINGS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
# Each of these ties the number of cores to something else.
_FIX_CPUS = ("exclusive", "cores-per-socket", "extra-node-info", "B", "mincpus", "tres-per-task")
_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9})(?::([0-9]{1,6}))?(?::([0-9]{1,6}))?")


class SlurmScript(BatchScript):
    system, prefix, directive_start = "slurm", "#SBATCH", r"#SBATCH"

    def _read(self, directives: list[list[Word]]) -> None:
        self._options = dict(self._parsed([word for line in directives for word in line]))
        options = self._options  # The last of each counts.
        texts = {name: word.text for name, word in options.items()}
        if len(kinds := [name for name in _MEMORY if name in options]) > 1:
            message = f"sbatch takes only one of --{kinds[0]} and --{kinds[1]}."
            raise self.error(max(options[name].line for name in kinds), message)
        self._memory_option = kinds[0] if kinds else "mem"
        self.memory_follows_tasks = self._memory_option != "mem"
        self._read_shape()
        each_bytes = self._bytes(options[kinds[0]]) if kinds else 0
        self.asked = Resources(
            cpus=self.shape.cpus_per_task,
            memory_bytes=each_bytes * self._shares(self.shape.cpus_per_task) or None,
            time_s=self._seconds("time") or None,
        )
        self.least_time_s = self._seconds("time-min")
        if "signal" in options:
            leads = options["signal"].find_all("@(.*)")
            self.lead_s = self.count(leads[0], 0) if leads else 60
            self.lead_s += 60  # Slurm may send it up to a minute early.
        self.keeps_cpus |= any(name in options for name in _FIX_CPUS)
        self.array = self.indices(options["array"]) if "array" in options else ()
        self.name, self.partition = texts.get("job-name"), texts.get("partition")
        self.folder, self.stdin = texts.get("chdir"), texts.get("input")
        pairs = (item.partition("=") for item in texts.get("export", "").split(","))
        self.exports = {name: value for name, sign, value in pairs if sign and name}

    def _parsed(self, words: list[Word]) -> Iterator[tuple[str, Word]]:
        """Options that we don't read pass, since each site may add its own."""
        words.reverse()
        while words:
            word = words.pop()
            if word.text.lower() in ("hetjob", "packjob", ":"):
                message = "The parts of a heterogeneous job can't be planned as one. Plan each."
                raise self.error(word.line, message)
            if spelt := re.match(r"--([A-Za-z][\w-]*)(?:=|$)", word.text):
                name = self._full_name(spelt[1])
            elif spelt := re.match(rf"-[{_SHORT_SWITCHES}]*([A-Za-z])", word.text):
                name = _SHORT.get(spelt[1], spelt[1])
            else:
                raise self.unreadable(word, "an option, such as --mem=4G")
            value = word[spelt.end() :]
            if not value.text and not spelt[0].endswith("=") and words:
                follows = words[-1].line == word.line and not words[-1].text.startswith("-")
                value = words.pop() if follows else value
            if name in _READ and not value.text:
                raise self.error(word.line, f"--{name} has no value.")
            yield name, value

    @staticmethod
    def _full_name(name: str) -> str:
        """sbatch takes any beginning that fits only one option."""
        fitting = [known for known in _READ if known.startswith(name)]
        unique = name not in _READ and len(fitting) == 1
        return fitting[0] if unique else _SPELLINGS.get(name, name)

    def _read_shape(self) -> None:
        options = self._options

        def number(name: str) -> int:
            return self.count(options[name]) if name in options else 0

        limits = options["nodes"].find_all(r"(?:^|[-,])([^-,:]*)") if "nodes" in options else []
        counts = [self.count(limit) if limit.text else 1 for limit in limits]  # -4 is 1-4.
        tasks, each = number("ntasks"), number("ntasks-per-node")
        nodes = counts[0] if counts else -(-tasks // each) if tasks and each else 1
        cards = {name: self._cards(name) for name in ("gpus", "gpus-per-node", "gpus-per-task")}
        cards["gres"] = self._cards("gres")
        gpus = cards["gpus"][0] or nodes * (cards["gpus-per-node"][0] or cards["gres"][0])
        tasks = tasks or nodes * each or gpus * number("ntasks-per-gpu") or nodes
        gpus = gpus or tasks * cards["gpus-per-task"][0]
        cpus = number("cpus-per-task") or max(number("cpus-per-gpu") * gpus // tasks, 1)
        self.keeps_cpus = "cpus-per-gpu" in options and gpus != tasks
        self.most_nodes = min(max(counts) if counts else nodes if each else tasks, tasks)
        gpu_type = next((kind for _, kind in cards.values() if kind), None)
        self.shape = Shape(
            nodes=min(nodes, tasks), tasks=tasks, cpus_per_task=cpus, gpus=gpus, gpu_type=gpu_type
        )

    def _cards(self, name: str) -> tuple[int, str | None]:
        """How many GPUs the option asks for, and of which type."""
        count, kind = 0, None
        pattern = r"(?:^|,)(?:gres[:/])?gpu(?![^:,]):?([^,]*)" if name == "gres" else "([^,]+)"
        for item in self._options[name].find_all(pattern) if name in self._options else ():
            *kinds, last = item.find_all("([^:]+)") or [item]
            named = not kinds and name == "gres" and re.fullmatch(r"[\w.-]*", last.text)
            if named and not last.text.isdecimal():
                count, kind = count + 1, last.text or kind
            else:
                count, kind = count + self.count(last, 0), kinds[0].text if kinds else kind
        return count, kind

    def _shares(self, cpus: float) -> int:
        """How many times the emptiest node gets the amount in the memory option."""
        if self._memory_option == "mem-per-cpu":
            return int(cpus) * (self.shape.tasks // self.most_nodes)
        per_gpu = self._memory_option == "mem-per-gpu"
        return max(self.shape.gpus // self.most_nodes, 1) if per_gpu else 1

    def _bytes(self, word: Word) -> int:
        if not (spelt := re.fullmatch(r"([0-9]{1,12})(?:([KMGT])B?)?", word.text.upper())):
            raise self.unreadable(word, "a size in whole units, such as 4G or 1500M")
        return int(spelt[1]) << 10 * ("KMGT".index(spelt[2] or "M") + 1)

    def _seconds(self, name: str) -> int:
        """0 for no limit."""
        word = self._options.get(name)
        if not word or word.text.upper() in ("-1", "INFINITE", "UNLIMITED"):
            return 0
        if not (spelt := _TIME.fullmatch(word.text)):
            raise self.unreadable(word, "a time such as 30 (minutes), 2:30:00 or 1-12:00:00")
        units_s = (3600, 60, 1) if spelt[1] or spelt[4] else (60, 1, 0)
        days, *clock = (int(field or 0) for field in spelt.groups())
        return 86400 * days + sum(n * unit_s for n, unit_s in zip(clock, units_s, strict=True))

    def _values(self, new: Resources) -> Iterator[tuple[str, str]]:
        if new.cpus:
            per_gpu = "cpus-per-gpu" in self._options and "cpus-per-task" not in self._options
            yield "cpus-per-gpu" if per_gpu else "cpus-per-task", f"{new.cpus:.0f}"
        shares = self._shares(new.cpus or self.shape.cpus_per_task)
        moved = shares != self._shares(self.shape.cpus_per_task)
        if memory_bytes := new.memory_bytes or (moved and self.asked.memory_bytes):
            yield self._memory_option, f"{whole_mib(memory_bytes / shares)}M"
        if new.time_s:
            yield "time", slurm_time(new.time_s)

    def _changes(self, new: Resources) -> Iterator[Edit | str]:
        for name, value in self._values(new):
            yield (self._options[name], value) if name in self._options else f"--{name}={value}"

    def submission(self, indices: str, resources: Resources) -> str:
        throttle = "".join(word.text for word in self._options["array"].find_all("(%.*)"))
        shares = self._shares(resources.cpus or 1)
        words = ["sbatch", f"--array={indices}{throttle}"]
        words += slurm_options(None, None, resources.time_s)
        words.append(
            f"--{self._memory_option}={whole_mib((resources.memory_bytes or 0) / shares)}M"
        )
        return f"{shlex.join(words)} NEW_SCRIPT"

    def variables(self, start: Start) -> dict[str, str]:
        shape, options = self.shape, self._options
        node_cpus = start.cpus * shape.tasks_per_node
        found: dict[str, object] = {
            "JOB_NAME": self.name or self.path.name,
            "SUBMIT_DIR": start.submit_folder,
            "SUBMIT_HOST": start.host,
            "CPUS_ON_NODE": node_cpus,
            "JOB_CPUS_PER_NODE": start.cpus * shape.tasks,
            "TASKS_PER_NODE": shape.tasks,
            **dict.fromkeys(("JOB_ID", "JOBID"), JOB_ID),
            **dict.fromkeys(("JOB_NODELIST", "NODELIST"), start.host),
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), shape.nodes),
            **dict.fromkeys(("PROCID", "LOCALID", "NODEID"), 0),
        }
        # Slurm sets the rest only where they were asked for, and scripts test for that.
        if options.keys() & {"ntasks", "ntasks-per-node", "ntasks-per-gpu"}:
            found |= dict.fromkeys(("NTASKS", "NPROCS"), shape.tasks)
        if "cpus-per-task" in options or start.cpus != shape.cpus_per_task:
            found["CPUS_PER_TASK"] = start.cpus
        for name in options.keys() & {"ntasks-per-node", "gpus", "gpus-per-node", "gpus-per-task"}:
            found[name.upper().replace("-", "_")] = options[name].text
        if shape.gpus:
            found["GPUS_ON_NODE"] = math.ceil(shape.gpus / shape.nodes)
        if (kind := self._memory_option) in options:
            name = "MEM_PER_NODE" if kind == "mem" else kind.upper().replace("-", "_")
            amount_bytes = start.memory_bytes and start.memory_bytes / self._shares(start.cpus)
            found[name] = math.ceil((amount_bytes or self._bytes(options[kind])) / MIB)
        if self.partition:
            found["JOB_PARTITION"] = self.partition.partition(",")[0]
        if start.index is not None:
            first, last = self.array[0], self.array[-1]
            found |= {"ARRAY_JOB_ID": JOB_ID, "ARRAY_TASK_ID": start.index}
            found |= {"ARRAY_TASK_MIN": first, "ARRAY_TASK_MAX": last}
            found["ARRAY_TASK_COUNT"] = len(self.array)
            found["ARRAY_TASK_STEP"] = max((last - first) // max(len(self.array) - 1, 1), 1)
        return {"SLURMD_NODENAME": start.host} | {f"SLURM_{k}": str(v) for k, v in found.items()}
