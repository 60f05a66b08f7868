"""Trainers and `generate` under the stand-in. It fails unless they did as on a card."""

import sys

import torch
from torch import nn

EXPECTED = {
    "lightning": ["cuda:0", "torch.float16", 3],
    "generate": 18,
    "trainer": [4, "cuda:0", "cuda:0"],
}
found = {}


def llama(**more):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, vocab_size=8000, **sizes, **more))


def trainer():
    from transformers import LlamaForCausalLM, Trainer, TrainingArguments

    rows = [{"input_ids": torch.arange(64), "labels": torch.arange(64)}] * 16
    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        num_train_epochs=2,
        bf16=True,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        disable_tqdm=True,
    )
    fitted = Trainer(llama(), arguments, train_dataset=rows, eval_dataset=rows)
    fitted.train()
    loaded = LlamaForCausalLM.from_pretrained("out/checkpoint-4", device_map="auto")
    found["trainer"] = [fitted.state.global_step, str(fitted.model.device), str(loaded.device)]


def generate():
    model, prompt = llama().cuda().eval(), torch.arange(5, 15).repeat(2, 1).cuda()
    ways = ({}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2})
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    for way in ways:
        model.generate(prompt, max_new_tokens=6, **way)
    found["generate"] = len(calls)


def lightning():
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 2)

        def training_step(self, batch, index):
            found["lightning"] = [str(batch.device), str(self.layer(batch).dtype), self.global_step]
            return self.layer(batch).square().mean()

        def validation_step(self, batch, index):
            self.log("loss", self.layer(batch).square().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    loader = torch.utils.data.DataLoader(torch.randn(8, 8), batch_size=4)
    options = {"precision": "16-mixed", "enable_progress_bar": False, "gradient_clip_val": 1}
    pl.Trainer(max_epochs=2, **options).fit(Model(), loader, loader)


if __name__ == "__main__":
    lightning()
    generate()
    trainer()
    if found != EXPECTED:
        sys.exit(f"Found {found}")
