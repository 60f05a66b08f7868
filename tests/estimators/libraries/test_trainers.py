"""Real trainers, on steps that sleep. Each job checks that its counters and results are whole."""

import sys

import pytest

pytestmark = [pytest.mark.trainer, pytest.mark.timing]

LIGHTNING = """
import lightning as L, torch
from torch.utils.data import DataLoader
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(1, 1)
    def training_step(self, batch, index):
        time.sleep(0.02)
        return self.net(batch).sum()
    def validation_step(self, batch, index, dataloader_idx=0):
        time.sleep(0.02)
    def predict_step(self, batch, index):
        time.sleep(0.02)
        return batch
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)
loader = lambda rows: DataLoader(torch.zeros(rows, 1), 2)
model = Model()
trainer = L.Trainer({options}, accumulate_grad_batches=2, logger=False, enable_progress_bar=False)
trainer.fit(model, loader(2000), {validation})
check(trainer.global_step == {steps})
check(len(torch.cat(trainer.predict(model, loader(3001)))) == 3001)
"""


def count_of(answer, file):
    return sum(n or 0 for where, n in answer.iterations().items() if file in where)


@pytest.mark.parametrize(
    ("options", "validation", "steps", "sleep_s"),
    [
        ("max_epochs=50, val_check_interval=100", "loader(400)", 25000, 1000 + 2000 + 30),
        ("max_steps=20250, check_val_every_n_epoch=4", "[loader(4000)] * 2", 20250, 810 + 800 + 30),
    ],
)
def test_lightning(predict, options, validation, steps, sleep_s):
    pytest.importorskip("lightning")

    answer = predict(
        LIGHTNING.format(options=options, validation=validation, steps=steps), budget=45
    )

    assert answer.is_about(sleep_s)
    assert count_of(answer, "training_epoch_loop.py") == pytest.approx(2 * steps, rel=0.03)


def test_the_hugging_face_trainer_evaluates_every_n_steps(predict):
    pytest.importorskip("transformers")
    answer = predict("""
        import torch, transformers
        class Model(torch.nn.Linear):
            def forward(self, x, labels):
                time.sleep(0.03)
                return {"loss": (y := super().forward(x)).sum(), "logits": y}
        rows = lambda count: [{"x": torch.zeros(1), "labels": 0}] * count
        arguments = transformers.TrainingArguments(
            "out", num_train_epochs=20, eval_strategy="steps", eval_steps=150, report_to=[],
            save_strategy="no", gradient_accumulation_steps=2)
        trainer = transformers.Trainer(
            Model(1, 1), arguments, train_dataset=rows(8000), eval_dataset=rows(4000))
        trainer.train()
        check(trainer.state.global_step == 10000)
        check(len(trainer.predict(rows(8003)).predictions) == 8003)
    """, budget=45)  # fmt: skip

    assert answer.is_about(600 + 67 * 15 + 30)


def test_keras(predict):
    pytest.importorskip("torch")
    pytest.importorskip("optree", reason="needs Keras")
    answer = predict("""
        import os; os.environ["KERAS_BACKEND"] = "torch"
        import keras, numpy
        slow = keras.layers.Lambda(lambda x: time.sleep(0.04) or x, output_shape=(1,))
        model = keras.Sequential([keras.Input((1,)), slow, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        x = numpy.zeros((2001, 1))
        history = model.fit(x, x, 4, epochs=30, validation_data=(x, x), validation_freq=3).history
        check(len(history["loss"]) == 30 and len(model.predict(x, 2)) == 2001)
        class Files(keras.utils.PyDataset):
            def __len__(self): return 1000
            def __getitem__(self, index): return time.sleep(0.1) or (x[:2],)
        check(len(model.predict(Files())) == 2000)
    """, budget=45)  # fmt: skip

    assert answer.is_about(600 + 200 + 40 + 140)


def test_the_ranks_of_torchrun_leap_together(predict):
    pytest.importorskip("torch")
    launcher = "-m torch.distributed.run --standalone --nproc_per_node 2 job.py"
    answer = predict("""
        import torch.distributed
        torch.distributed.init_process_group("gloo")
        for step in range(3000):
            time.sleep(0.1)
            torch.distributed.barrier()
    """, command=[sys.executable, *launcher.split()], budget=60)  # fmt: skip

    assert answer.method == "leap"
    assert answer.is_about(300)
