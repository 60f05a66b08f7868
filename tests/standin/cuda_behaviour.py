"""What a CUDA script may rely on. It fails, with tracebacks, unless every check passes."""

import copy
import io
import sys
import threading
import traceback

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

MIB = 2**20


def peak_of(work):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


def refused(work, kind):
    try:
        work()
    except kind:
        return True
    return False


def check_tensors_say_where_they_are():
    x = torch.ones(3, device="cuda")
    assert x.is_cuda and not x.is_meta and x.device == torch.device("cuda:0")
    assert torch.zeros(2).to(0).is_cuda and torch.zeros(2).to(x).is_cuda
    assert torch.zeros(2).type_as(x).is_cuda and x.type() == "torch.cuda.FloatTensor"
    assert torch.zeros(2).type(torch.cuda.LongTensor).dtype == torch.int64
    assert torch.cuda.FloatTensor(2, 3).fill_(1).shape == (2, 3)
    assert torch.empty(3, device="meta").is_meta and x.cpu().device.type == "cpu"
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda and torch.tensor([1, 2]).tolist() == [1, 2]
    assert torch.randn(2, device="cuda", generator=torch.Generator("cuda")).is_cuda
    assert "cuda:0" in repr(x) and f"{x.sum():.1f}" == "3.0"


def check_mistakes_fail_as_on_a_card():
    x = torch.ones(3, 3, device="cuda")
    assert refused(lambda: x @ torch.ones(3, 3), RuntimeError)
    assert refused(x.numpy, TypeError)


def check_integers_and_masks_are_exact():
    labels = torch.tensor([3, 0, 3, 1]).cuda()
    wide = torch.randn(4, 70_000, device="cuda")
    assert wide[labels == 3].shape == (2, 70_000) and labels.unique().tolist() == [0, 1, 3]
    labels[1] = 7
    labels[labels == 3] = 2
    assert labels[[0, 1]].tolist() == [2, 7] and F.one_hot(labels).shape == (4, 8)
    assert torch.isfinite(wide).all() and not torch.isnan(wide.sum())
    assert 0 <= wide.argmax(1).min() <= wide.argmax(1).max() < 70_000
    assert labels.repeat_interleave(labels).numel() == 12


def check_moving_keeps_ties_and_optimizers():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10))
    model[1].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model.cuda()
    model(torch.arange(3).cuda()).sum().backward()
    optimizer.step()
    assert model[1].weight is model[0].weight and len(optimizer.state) == 2
    assert copy.deepcopy(model)[1].bias.is_cuda and not model.cpu()[1].bias.is_cuda


def check_adam_holds_two_moments():
    for options in ({}, {"fused": True}):
        before = torch.cuda.memory_allocated()
        model = nn.Linear(1024, 4096, bias=False).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        scaler = torch.amp.GradScaler("cuda")
        with torch.autocast("cuda"):
            loss = model(torch.randn(8, 1024, device="cuda")).sum()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        assert (torch.cuda.memory_allocated() - before) // (16 * MIB) == 4
        del model, optimizer, loss, scaler


def check_autocast():
    x = torch.randn(4, 8, 16, device="cuda")
    layer = nn.TransformerEncoderLayer(16, 2, batch_first=True).cuda()
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype=dtype):
            attended = layer.self_attn(x, x, x)[0]
            assert attended.dtype == dtype and attended.softmax(-1).dtype == torch.float32
            assert layer(x).dtype == torch.float32
    assert layer.linear1(x).dtype == torch.float32


def check_attention_keeps_no_square():
    q = torch.randn(1, 8, 4096, 64, device="cuda", dtype=torch.float16, requires_grad=True)
    attend = F.scaled_dot_product_attention
    assert peak_of(lambda: attend(q, q, q, is_causal=True).sum().backward()) < 48 * MIB
    with torch.inference_mode():
        assert peak_of(lambda: attend(q, q, q)) < 8 * MIB


def check_checkpointing_saves_memory():
    block = nn.Sequential(nn.Linear(64, 2048), nn.GELU(), nn.Dropout(), nn.Linear(2048, 64)).cuda()
    x = torch.randn(4096, 64, device="cuda", requires_grad=True)

    def train(call):
        y = x
        with torch.autocast("cuda"):
            for _ in range(8):
                y = call(y)
        y.sum().backward()

    whole = peak_of(lambda: train(block))
    for kind in (True, False):
        call = lambda y, kind=kind: checkpoint(block, y, use_reentrant=kind)  # noqa: E731
        assert peak_of(lambda call=call: train(call)) < whole / 3


def check_channels_last_is_kept():
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    model.to("cuda", memory_format=torch.channels_last)
    y = model(torch.randn(2, 4, 10, 10).cuda())
    assert y.is_contiguous(memory_format=torch.channels_last)
    y.mean().backward()


def check_recurrent_layers():
    lstm = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True).cuda()
    x = torch.randn(3, 900, 8).cuda()
    packed = nn.utils.rnn.pack_padded_sequence(x, [5, 9, 2], True, enforce_sorted=False)
    output, (hidden, _) = lstm(packed)
    padded, lengths = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)
    assert padded.shape == (3, 9, 32) and lengths.tolist() == [5, 9, 2]
    (padded.sum() + hidden.sum() + lstm(x)[0].sum()).backward()
    assert lstm.weight_hh_l1.grad.shape == (64, 16)
    assert nn.LSTMCell(8, 4).cuda()(x[:, 0])[0].shape == (3, 4)


def check_saving_and_loading():
    model, file = nn.Linear(300, 300).cuda(), io.BytesIO()
    torch.save({"model": model.state_dict(), "step": torch.tensor(7).cuda()}, file)
    for place in ("cuda", "cpu"):
        saved = torch.load(io.BytesIO(file.getvalue()), map_location=place, weights_only=True)
        assert saved["step"] == 7 and saved["model"]["weight"].device.type == place
        model.load_state_dict(saved["model"])
    torch.save(model, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False).weight.is_cuda


def check_loaders_and_threads():
    data, found = TensorDataset(torch.arange(8)), []
    for workers in (0, 1):
        loader = DataLoader(data, 4, num_workers=workers, pin_memory=True)
        assert [int(x.cuda(non_blocking=True).sum()) for (x,) in loader] == [6, 22]
    thread = threading.Thread(target=lambda: found.append(torch.ones(1).cuda().is_cuda))
    thread.start()
    thread.join()
    assert found == [True]


def check_sparse_matrices_keep_their_entries():
    edges = torch.stack([torch.arange(2**16), torch.arange(2**16).flip(0)])
    graph = torch.sparse_coo_tensor(edges, torch.ones(2**16), (2**16, 2**16))
    assert peak_of(graph.cuda) == 20 * 2**16 and not graph.is_cuda
    graph, features = graph.cuda(), torch.randn(2**16, 8, device="cuda", requires_grad=True)
    assert graph.is_cuda and graph.is_sparse and not graph.cpu().is_cuda
    assert graph.coalesce().indices().is_cuda and graph.coalesce().indices()[1, 0] == 2**16 - 1
    torch.spmm(graph, features).sum().backward()
    assert features.grad.shape == (2**16, 8) and (features.T @ graph).shape == (8, 2**16)
    weights = torch.ones(2**16, device="cuda", requires_grad=True)
    learnt = torch.sparse_coo_tensor(edges.cuda(), weights, graph.shape)
    torch.sparse.mm(learnt.t(), features).sum().backward()
    assert weights.grad.is_cuda and refused(lambda: graph @ features.T, RuntimeError)


def check_data_parallel_and_compile():
    model = torch.compile(nn.DataParallel(nn.Linear(4, 2)).cuda())
    assert model(torch.ones(6, 4)).is_cuda


def passes(check):
    try:
        check()
    except Exception:
        traceback.print_exc()
        return False
    return True


if __name__ == "__main__":
    # The probe waives assertions in the job's own files, so this one runs as plain code.
    plain = {"__name__": "plain"}
    with open(__file__) as source:
        exec(compile(source.read(), __file__, "exec"), plain)
    checks = iter([value for name, value in plain.items() if name.startswith("check_")])
    sys.exit(False in list(map(passes, checks)))
