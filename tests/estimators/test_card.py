"""The forecast for a card, from logs whose right answers can be worked out by hand."""

from dataclasses import replace

import pytest

from forerun.cards import catalogue
from forerun.domain.errors import NoFit
from forerun.domain.files import Mark
from forerun.domain.forecast import CardUse, Estimate, Forecast, VramDetail
from forerun.domain.history import Entry
from forerun.domain.measurement import GpuUse, Measurement
from forerun.domain.secrets import Scrubber
from forerun.estimators.card.learning import corrected
from forerun.estimators.card.logs import Line, Log
from forerun.estimators.card.memory import CONTEXT_BYTES, Replay
from forerun.estimators.card.speeds import Speed
from forerun.estimators.leap.trace import SourceLine
from forerun.history.store import Store
from forerun.planning.batch_search import largest_batches
from forerun.planning.cards import choose
from forerun.planning.goal import Goal
from forerun.requests.prices import prices_from
from forerun.schedulers.registry import scheduler_named
from forerun.standin.timing import Kernel

GIB, HOUR = 2**30, 3600


def replay(*events, grown_bytes=0, **line):
    return Replay(Log(0.0, [Line(1.0, memory=list(events), **line)]), 1, grown_bytes)


def on(card, hours, need_gib=4.0, verdict=None):
    card = catalogue.find(card)
    capacity_bytes, need_bytes = card.hardware.memory_bytes, int(need_gib * GIB)
    verdict = verdict or replay(need_bytes).verdict(capacity_bytes)
    use = GpuUse(
        index=0,
        name=card.name,
        capacity_bytes=capacity_bytes,
        gpu_fraction=1.0,
        vram_bytes=verdict.need.value,
    )
    return Forecast(
        id=f"{card.id}-{hours}",
        machine=card.id,
        method="stand-in",
        confidence="medium",
        wall_s=Estimate(value=hours * HOUR, low=hours * HOUR / 1.5, high=1.5 * hours * HOUR),
        ram_bytes=Estimate(value=GIB, low=GIB, high=2 * GIB),
        gpu_fraction=Estimate(value=1, low=1, high=1),
        peak_cpu_cores=5.0,
        vram_bytes=verdict.need,
        vram_detail=verdict.detail,
        gpus=(use,),
        card=CardUse(
            fit=verdict.fit,
            fails_at="train.py:9",
            loading_share=0,
            launching_share=0,
            modelled_s=hours * HOUR,
        ),
    )


def plan(*forecasts, prices=(), **goal):
    cards = [catalogue.find(forecast.machine) for forecast in forecasts]
    return choose(cards, forecasts, Goal(prices=prices_from(prices), **goal), {})


def test_a_job_that_does_not_fit_is_told_where_and_what_holds_its_peak():
    places = {1: SourceLine("a.py", 3), 3: SourceLine("a.py", 8), 4: SourceLine("a.py", 9)}
    holders = {"weights": [1], "optimizer": [4]}
    verdict = replay(4 * GIB, GIB, -2, 8 * GIB, 2 * GIB, places=places, holders=holders).verdict(
        10 * GIB
    )
    assert (verdict.fit, verdict.fails_at) == ("no", ("a.py", 8))
    assert verdict.detail == VramDetail(
        allocated_bytes=14 * GIB,
        reserved_bytes=15 * GIB,
        floor_bytes=14 * GIB + CONTEXT_BYTES,
        startup_peak_bytes=None,
        held_bytes={
            "weights": 4 * GIB,
            "gradients": 0,
            "optimizer": 2 * GIB,
            "activations": 8 * GIB,
        },
    )


@pytest.mark.parametrize(("capacity_gib", "fit"), [(6, "no"), (7, "tight"), (9, "yes")])
def test_fit_goes_by_a_replay_and_not_by_what_a_roomy_card_would_reserve(capacity_gib, fit):
    verdict = replay(5 * GIB, -1, 6 * GIB).verdict(capacity_gib * GIB)
    assert verdict.fit == fit
    assert (verdict.need.high <= capacity_gib * GIB) == (fit == "yes")


def test_memory_that_skipped_iterations_would_keep_counts():
    assert replay(GIB, grown_bytes=9 * GIB).verdict(10 * GIB).fit == "no"


def test_the_range_is_wider_for_a_design_that_was_not_measured():
    def width(card):
        hardware, product = catalogue.find(card).hardware, Kernel("matmul", 1e12, 1e8, "bf16")
        return Speed(hardware, "slow").kernel_s(product) / Speed(hardware, "fast").kernel_s(product)

    assert width("h100-sxm") > 1.3 * width("l40s") > 1.3


def test_a_plan_takes_the_cheapest_card_that_fits_and_is_in_time():
    cards = on("t4", 2, need_gib=16), on("l4", 5, 16), on("l40s", 2, 16), on("h100-sxm", 1, 16)
    assert plan(*cards, deadline_s=8 * HOUR).machine == "l4"
    chosen = plan(*cards, deadline_s=6 * HOUR)
    assert (chosen.machine, chosen.gpus, chosen.cpus) == ("l40s", 1, 5)
    assert chosen.cost == pytest.approx(2 * 1.861)
    assert [(o.fit, o.in_time) for o in chosen.cards[:2]] == [("no", True), ("yes", False)]


def test_a_bare_price_is_for_the_whole_card():
    chosen = plan(on("l4", 5), on("h100-sxm", 1), prices=["H100-SXM=2"])
    assert (chosen.machine, chosen.cost) == ("h100-sxm", 2)


def test_a_card_without_a_price_is_not_taken_for_free():
    chosen = plan(on("rtx4090", 1), on("l4", 5))
    assert chosen.machine == "l4" and "rtx4090" in chosen.warnings[-1].message


def test_where_no_card_will_do_each_gives_its_reason():
    with pytest.raises(NoFit, match=r"(?s)t4.*train.py:9.*l4.*too near.*l40s.*takes about 9 h"):
        plan(on("t4", 1, 20), on("l4", 1, 20), on("l40s", 9, 20), deadline_s=2 * HOUR)


@pytest.mark.parametrize(
    ("system", "name"), [("slurm", "a100"), ("k8s", "NVIDIA-A100-80GB-PCIe"), ("ray", "A100")]
)
def test_each_scheduler_is_asked_for_the_card_by_its_own_name(system, name):
    assert plan(on("a100-80-pcie", 1), scheduler=scheduler_named(system)).gpu_type == name


@pytest.mark.parametrize("start", [1, 32, 4000])
def test_the_largest_batch_is_near_the_truth_and_never_above_it(start):
    cards, tried = [catalogue.find("l4"), catalogue.find("l40s")], []

    def at(size, cards):
        tried.append(size)
        return [on(card.id, 1, need_gib=6 + size / 16) for card in cards]

    found, probes = largest_batches(cards, start, at(start, cards), at), len(tried)
    for card in cards:
        most = max(size for size in range(1, 600) if at(size, [card])[0].card.fit == "yes")
        assert 0.9 * most <= found[card.id] <= most
    assert probes <= 7


def test_weights_that_fill_the_card_leave_no_batch():
    def at(size, cards):
        return [on("t4", 1, need_gib=20 + size / 16)]

    assert largest_batches([catalogue.find("t4")], 32, at(32, []), at) == {"t4": 0}


class TestLearning:
    @pytest.fixture
    def store(self, home):
        with Store(home) as store:
            yield store

    def keep(self, store, kind, command, stamp=1, **fields):
        self.count = getattr(self, "count", 0) + 1
        entry = Entry(
            id=str(self.count),
            kind=kind,
            status="finished",
            at_s=self.count,
            command=command,
            cwd="/job",
            **fields,
        )
        store.add(entry, (Mark("code", "/job/train.py", 10, stamp),), Scrubber(), 100)
        return entry

    def forecast(self, store, command, stamp=1):
        entry = self.keep(store, "answer", command, stamp, machine="l4", forecast=on("l4", 1))
        return corrected(entry, catalogue.find("l4"), store).wall_s

    def run(self, store, command, hours, card="l4"):
        unknown = dict.fromkeys(Measurement.__dataclass_fields__)
        known = {"exit_code": 0, "wall_s": hours * HOUR, "cpu_cores": 1, "peak_cpu_cores": 1}
        known |= {"ram_bytes": 1, "shared_memory_bytes": 0, "out_of_memory": False, "warnings": ()}
        seen = replace(Measurement(**unknown | known), gpus=on(card, 1).gpus)
        self.keep(store, "run", command, machine="node", wall_s=hours * HOUR, measurement=seen)

    def test_a_real_run_of_the_job_gives_its_time(self, store):
        self.run(store, "train", hours=2)
        wall = self.forecast(store, "train")
        assert wall.value == pytest.approx(2 * HOUR) and wall.high < 2.5 * HOUR

    def test_other_jobs_runs_correct_it_in_part(self, store):
        for name in "abc":
            self.forecast(store, name)
            self.run(store, name, hours=2)
        wall = self.forecast(store, "train")
        assert 1.7 * HOUR < wall.value < 2 * HOUR < wall.high

    def test_a_run_of_other_code_or_on_another_card_teaches_nothing(self, store):
        self.run(store, "train", hours=2)
        self.run(store, "other", hours=2, card="t4")
        assert self.forecast(store, "train", stamp=2).value == HOUR
        assert self.forecast(store, "other").value == HOUR
