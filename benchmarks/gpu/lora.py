"""Fine-tune a Llama of 6.7 billion parameters with LoRA, from a checkpoint of random weights."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

AutoModelForCausalLM.from_config(LlamaConfig(), dtype=torch.bfloat16).cuda().save_pretrained("base")
model = AutoModelForCausalLM.from_pretrained("base", dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(r=16, task_type="CAUSAL_LM"))
tokens = torch.arange(1024)
rows = [{"input_ids": tokens, "labels": tokens}] * 8000
arguments = TrainingArguments(
    "out", per_device_train_batch_size=4, num_train_epochs=3, bf16=True, save_strategy="epoch"
)
Trainer(model, arguments, train_dataset=rows).train()
