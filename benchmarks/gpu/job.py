"""An ordinary CUDA script that repeats one step of a public measurement.

python job.py '{"source": "peakcast", "model": "resnet50", ...}' STEPS
"""

import json
import sys

import torch
import torch.nn.functional as F
from torch import nn

BERTS = {"tiny": (128, 2, 2, 512), "mini": (256, 4, 4, 1024), "medium": (512, 8, 8, 2048)}


class GruClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(32000, 384)
        self.gru = nn.GRU(384, 384, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(768, 2)

    def forward(self, tokens):
        return self.head(self.gru(self.embedding(tokens))[0].mean(1))


def sizes(width, layers, heads, inner):
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "intermediate_size": inner,
    }


def transformer(name):
    import transformers as hf

    if name.startswith("bert"):
        config = hf.BertConfig(max_position_embeddings=2048, **sizes(*BERTS[name[5:]]))
        return hf.BertForSequenceClassification(config)
    if name.startswith("gpt2"):
        wider = {"n_embd": 1024, "n_layer": 24, "n_head": 16} if name == "gpt2_medium" else {}
        return hf.GPT2LMHeadModel(hf.GPT2Config(n_positions=2048, **wider))
    if name == "llama_1b":
        config = hf.LlamaConfig(num_key_value_heads=4, **sizes(2048, 22, 32, 5632))
        return hf.LlamaForCausalLM(config)
    if name == "bloom_560m":
        return hf.BloomForCausalLM(hf.BloomConfig(hidden_size=1024, n_layer=24, n_head=16))
    if name == "gptneo_125m":
        kinds = [[["global", "local"], 6]]
        config = hf.GPTNeoConfig(
            hidden_size=768, num_layers=12, num_heads=12, attention_types=kinds
        )
        return hf.GPTNeoForCausalLM(config)
    return hf.CLIPModel(hf.CLIPConfig())


def peakcast(row):
    name, size = row["model"], row["size"]
    if name.startswith("hf_"):
        model = transformer(name[3:])
    elif name.startswith("timm_"):
        import timm

        model = timm.create_model(name[5:])
    elif name == "custom_gru_cls":
        model = GruClassifier()
    else:
        import torchvision

        model = getattr(torchvision.models, name)()
    model.cuda().train()
    if row["optimizer"] == "adamw":
        optimizer = torch.optim.AdamW(model.parameters())
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    half = row["precision"] == "amp-fp16"
    scaler = torch.amp.GradScaler("cuda", enabled=half)

    def loss_of(batch, images):
        def integers(*shape):
            return torch.randint(2, (batch, *shape), device="cuda")

        if name == "custom_gru_cls":
            return F.cross_entropy(model(integers(size)), integers())
        if name.startswith("hf_") and name != "hf_clip_b32":
            tokens = integers(size)
            labels = integers() if "bert" in name else tokens
            return model(tokens, attention_mask=torch.ones_like(tokens), labels=labels).loss
        if name == "hf_clip_b32":
            return model(integers(77), images, return_loss=True).loss
        return F.cross_entropy(model(images), integers())

    def step(batch=row["batch"]):
        is_text = name.startswith(("hf_", "custom_")) and name != "hf_clip_b32"
        images = None if is_text else torch.randn(batch, 3, size, size, device="cuda")
        with torch.autocast("cuda", enabled=half):
            loss = loss_of(batch, images)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    # The measurements were made at rising batch sizes, with the cache emptied in between.
    step(max(row["batch"] // 2, 1))
    torch.cuda.empty_cache()
    return model, step


def neusight(row):
    import transformers as hf

    config = hf.AutoConfig.for_model(**row["config"])
    training = row["mode"] == "train"
    kind = hf.AutoModelForCausalLM
    if config.model_type == "bert":
        kind = hf.AutoModelForPreTraining if training else hf.AutoModelForSequenceClassification
    model = kind.from_config(config, attn_implementation="eager").cuda().train(training)
    tokens = torch.ones(row["batch"], row["size"], dtype=torch.long, device="cuda")

    def step():
        with torch.set_grad_enabled(training):
            logits = model(tokens)[0]
        if training:
            logits.sum().backward()
            model.zero_grad()
        torch.cuda.synchronize()

    return model, step


def timm_step(row):
    import timm

    layout = torch.channels_last if row["layout"] == "nhwc" else torch.contiguous_format
    training = row["mode"] == "train"
    try:
        model = timm.create_model(row["model"], global_pool="fast")
    except AssertionError:  # Transformers pool their tokens in a way of their own.
        model = timm.create_model(row["model"])
    model.to("cuda", memory_format=layout).train(training)
    images = torch.randn(row["batch"], 3, row["size"], row["size"], device="cuda")
    images = images.contiguous(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, nesterov=True)

    def step():
        with torch.set_grad_enabled(training), torch.autocast("cuda"):
            logits = model(images)
            if training:
                loss = F.cross_entropy(logits, images.new_zeros(len(images), dtype=torch.long))
        if training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()

    return model, step


def build(row):
    return {"peakcast": peakcast, "neusight": neusight, "timm": timm_step}[row["source"]](row)


if __name__ == "__main__":
    _, step = build(json.loads(sys.argv[1]))
    for _ in range(int(sys.argv[2])):
        step()
