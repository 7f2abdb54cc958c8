"""Lightning sees the same batches through `steps` as from the bare loader."""

import pytest

import rangesvc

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
