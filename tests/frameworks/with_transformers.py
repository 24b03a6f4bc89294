"""Hugging Face's Trainer, on a Llama that is built from its config."""

import task
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

set_seed(0)
config = LlamaConfig(
    vocab_size=task.TOKENS,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
)
arguments = TrainingArguments(
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=task.STEPS,
    per_device_train_batch_size=task.BATCH,
    learning_rate=task.RATE,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
)
data = [{"input_ids": tokens, "labels": tokens} for tokens in task.sequences()]
trainer = Trainer(LlamaForCausalLM(config), arguments, train_dataset=data)
trainer.train()
task.report([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
