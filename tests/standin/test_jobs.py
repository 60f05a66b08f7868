"""Unmodified CUDA scripts, forecast through the command line with real PyTorch and no card."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.trainer,
    pytest.mark.usefixtures("isolated"),
    pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch"),
]
HERE, MIB, GIB = Path(__file__).parent, 2**20, 2**30
OTHER_TORCHES = [path for path in os.environ.get("FORERUN_TEST_TORCHES", "").split(":") if path]
# Ten layers of 2**28 weights: 10 GiB in fp32, and 40 GiB with gradients and Adam's two moments.
TRAIN = """\
import os, sys, time, torch
from torch import nn

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 2000
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.zeros(3)

model = nn.Sequential(*(nn.Linear(2**14, 2**14, bias=False) for _ in range(10))).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for epoch in range(20):
    for step in range(500):
        loss = model(torch.randn(2048, 2**14, device="cuda")).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
for batch in torch.utils.data.DataLoader(Slow(), num_workers=2):
    batch.cuda().sum().item()
"""
RANKS = """\
import gc, os, torch
from torch import nn
from torch.distributed.fsdp import fully_shard

torch.distributed.init_process_group("nccl")
torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
count = torch.tensor([rank + 1], device="cuda")
torch.distributed.all_reduce(count)
if count.item() != 3:
    raise SystemExit("The ranks did not exchange their counts.")

def held_mib(wrap):
    model = wrap(nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(8))))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        model(torch.randn(8, 4096, device="cuda")).sum().backward()
        optimizer.step()
    return torch.cuda.memory_allocated() // 2**20

def sharded(model):
    for layer in model:
        fully_shard(layer)
    return fully_shard(model)

def wrapped(model):
    policy = torch.distributed.fsdp.wrap.ModuleWrapPolicy({nn.Linear})
    return torch.distributed.fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy)

def replicated(model):
    return nn.parallel.DistributedDataParallel(model.cuda(), device_ids=[rank])

def check(wrap, copies):
    gc.collect()
    before = torch.cuda.memory_allocated() // 2**20
    if (held := held_mib(wrap) - before) != copies * 512:
        raise SystemExit(f"{wrap.__name__} holds {held} MiB")

check(sharded, 2)
check(wrapped, 2)
check(replicated, 5)
"""


@pytest.fixture
def ask(forerun, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ask(*words):
        options = ["--json", "--budget", "170"]
        done = forerun(words[0], *options, *words[1:], HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    return ask


def codes(forecast):
    return {warning["code"] for warning in forecast["warnings"]}


@pytest.mark.parametrize("python", [sys.executable, *OTHER_TORCHES])
def test_a_script_finds_what_it_would_on_a_card(ask, python):
    answer = ask("predict", "--on", "l40s", "--", python, HERE / "cuda_behaviour.py")
    assert answer["card"]["fit"] == "yes" and "not_compiled" in codes(answer)


def test_a_plan_for_a_model_that_the_host_never_holds(ask):
    Path("train.py").write_text(TRAIN)
    cards = ["--on", "l4", "--on", "a100-80-pcie", "--on", "h100-sxm", "--price", "h100-sxm=20"]
    plan = ask("plan", *cards, "--for", "slurm", "--", sys.executable, "train.py")
    forecast = plan["forecast"]
    assert [option["fit"] for option in plan["cards"]] == ["no", "yes", "yes"]
    assert "--gres=gpu:a100:1" in plan["text"] and plan["cpus"] == 3
    held = forecast["vram_detail"]["held_bytes"]
    assert (held["weights"] // MIB, held["optimizer"] // MIB) == (10 * 1024, 20 * 1024)
    assert 10 * GIB < forecast["ram_bytes"]["value"] < 13 * GIB
    loops = {phase["where"]: phase["wall_s"] for phase in forecast["phases"]}
    at_peak_rate_s = 10_000 * 29 * 2 * 2048 * 2**28 / 19.5e12
    assert 1 < loops["train.py:13"] / at_peak_rate_s < 1.4
    assert forecast["card"]["loading_share"] * forecast["wall_s"]["value"] > 15  # of 20 s


def test_ranks_shard_and_replicate_their_memory(ask):
    Path("ranks.py").write_text(RANKS)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    answer = ask("predict", "--on", "l4", "--", *launcher, "ranks.py")
    assert len(answer["gpus"]) == 2 and answer["card"]["fit"] == "yes"
    assert answer["confidence"] == "low" and "several_cards" in codes(answer)


@pytest.mark.skipif(
    not all(map(find_spec, ("lightning", "transformers", "accelerate"))), reason="needs trainers"
)
def test_trainers_and_generate_run(ask):
    answer = ask("predict", "--on", "l4", "--", sys.executable, HERE / "libraries.py")
    assert answer["card"]["fit"] == "yes" and "value_branch" in codes(answer)
