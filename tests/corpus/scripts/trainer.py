import sys

import torch
import transformers
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from work import work

GPT2LMHeadModel(GPT2Config(n_layer=2, n_head=2, n_embd=32, vocab_size=99)).save_pretrained("tiny")
model = GPT2LMHeadModel.from_pretrained("tiny")
model.register_forward_hook(
    lambda module, *_: work(0.15 if module.training else 0.05, module.training)
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (400, 8))]
is_quiet = "--quiet" in sys.argv
if is_quiet:
    transformers.logging.set_verbosity_info()
arguments = TrainingArguments(
    "out",
    num_train_epochs=4,
    eval_strategy="steps",
    eval_steps=20,
    logging_steps=5 if is_quiet else 500,
    save_steps=100,
    disable_tqdm=is_quiet,
    use_cpu=True,
)
trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:40])
if "--evaluate-first" in sys.argv:
    trainer.evaluate(rows[:200])
trainer.train()
trainer.evaluate()
