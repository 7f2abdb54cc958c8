"""Hugging Face's Trainer and Lightning, as their users run them: `trainers.py FRAMEWORK RESULT_FOLDER`.

Nothing here knows of rangesvc. SLOW_RANK names a rank whose dataset is slow.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
from transformers import BertConfig, BertForSequenceClassification

STEPS, ACCUMULATION, BATCH = 16, 2, 4
RANK = os.environ.get("RANK", "0")


class Sentences(torch.utils.data.Dataset):
    def __init__(self, batches):
        self.length = batches * BATCH * int(os.environ.get("WORLD_SIZE", 1))

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if os.environ.get("SLOW_RANK") == RANK:
            time.sleep(0.08)
        return {"input_ids": (torch.arange(32) + index) % 100, "labels": index % 2}


def bert():
    sizes = {"hidden_size": 128, "intermediate_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 2}
    return BertForSequenceClassification(BertConfig(vocab_size=100, max_position_embeddings=32, **sizes))


def hugging_face(model, folder, clock):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Clock(TrainerCallback):
        def on_epoch_begin(self, *args, **kwargs):
            clock.setdefault("began", time.perf_counter())

        def on_optimizer_step(self, *args, **kwargs):
            clock["ended"] = time.perf_counter()

    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATION,
        max_steps=STEPS,
        dataloader_num_workers=1,
        eval_strategy="steps",
        eval_steps=STEPS // 2,
        save_steps=STEPS // 2,
        report_to=[],
        disable_tqdm=True,
    )
    data = {"train_dataset": Sentences(STEPS), "eval_dataset": Sentences(3)}
    Trainer(model, arguments, callbacks=[Clock], **data).train()


def lightning(model, folder, clock):
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model.train()

        def on_train_epoch_start(self):
            clock.setdefault("began", time.perf_counter())

        def training_step(self, batch):
            return self.model(**batch).loss

        def on_train_batch_end(self, *args):
            clock["ended"] = time.perf_counter()

        def validation_step(self, batch):
            self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    loaders = [torch.utils.data.DataLoader(Sentences(n), BATCH, num_workers=1) for n in (STEPS, 3)]
    lightning.Trainer(
        default_root_dir=folder,
        accelerator="cpu",
        strategy="ddp",
        devices=int(os.environ["WORLD_SIZE"]),
        max_epochs=2,
        accumulate_grad_batches=ACCUMULATION,
        logger=False,
        enable_progress_bar=False,
    ).fit(Classifier(), *loaders)


if __name__ == "__main__":
    framework, folder = sys.argv[1:]
    torch.manual_seed(0)
    model, clock = bert(), {}
    {"hugging_face": hugging_face, "lightning": lightning}[framework](model, folder, clock)
    weights = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters()))
    result = {"weights": weights.hexdigest(), "loop_seconds": clock["ended"] - clock["began"]}
    Path(folder, f"result.{RANK}").write_text(json.dumps(result))
