"""Lightning sees the same batches through `steps` as from the bare loader."""

import pytest

import rangesvc
from tests.frameworks.recorded import counts, record

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, batch, index):
        self.seen.append(("train", batch.tolist()))
        return self.layer(batch).sum()

    def validation_step(self, batch, index):
        self.seen.append(("validate", batch.tolist()))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def batches_seen(wrap, **options):
    torch.manual_seed(0)
    data = torch.arange(8.0).reshape(8, 1)
    loaders = [wrap(torch.utils.data.DataLoader(data, 2, shuffle=shuffle)) for shuffle in (True, False)]
    model = Model()
    lightning.Trainer(
        max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, **options
    ).fit(model, *loaders)
    return model.seen, torch.rand(1).item()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 3}, {"num_sanity_val_steps": 0}])
def test_every_epoch_has_the_same_batches_and_random_numbers(options):
    assert batches_seen(rangesvc.steps, **options) == batches_seen(lambda loader: loader, **options)


def test_fabrics_model_keeps_its_name_and_its_checkpoint_is_found(run_python, tmp_path):
    program = """
import lightning, rangesvc, torch
rangesvc.torch.annotate_training()
fabric, model = lightning.Fabric(accelerator="cpu"), torch.nn.Linear(2, 2)
model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
fabric.backward(model(torch.ones(2)).sum())
optimizer.step()
fabric.save("saved.ckpt", {"model": model})
"""
    expected = ["step", "step/Linear", "step/backward", "step/optimizer.step", "checkpoint"]
    assert counts(record(run_python, tmp_path, program)) == dict.fromkeys(expected, 1)
