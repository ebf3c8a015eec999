"""Against Lightning's own Trainer."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from desenat_aug import DesenAT, DesenATPlus, GraphSelfDistillLoss
from desenat_integrations.adapters.lightning import LightningDesenAT

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|in eval mode at the start|LeafSpec)")
SGD = partial(torch.optim.SGD, lr=0.1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rows, self.head = nn.Linear(3, 16), nn.Sequential(nn.BatchNorm1d(16), nn.Linear(16, 3))

    def forward(self, points):
        return self.head(self.rows(points).amax(1))


def loader(*tensors):
    """With a generator of its own, it leaves torch's to the augmentations."""
    return DataLoader(TensorDataset(*tensors), batch_size=8, generator=torch.Generator())


@pytest.fixture
def data():
    return torch.randn(22, 30, 3), torch.arange(22) % 3, torch.rand(22, 30)


@pytest.fixture
def trainer(tmp_path):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return partial(Trainer, accelerator="cpu", default_root_dir=tmp_path, **quiet)


@pytest.mark.parametrize("kind", [DesenAT, DesenATPlus])
def test_fit_ends_with_the_weights_of_a_bare_loop(data, trainer, kind):
    step, data = kind(Net()), data if kind is DesenAT else data[:2]
    optimizer = SGD(step.parameters())
    for _ in range(2):
        for batch in loader(*data):
            optimizer.zero_grad()
            step(*batch).loss.backward()
            optimizer.step()

    fitted = trainer(max_epochs=2)
    fitted.fit(LightningDesenAT(kind(Net()), optimizer=SGD), loader(*data), loader(*data[:2]))
    path = fitted.checkpoint_callback.best_model_path
    loaded = LightningDesenAT.load_from_checkpoint(path, step=kind(Net()), weights_only=True)
    torch.testing.assert_close(loaded.step.state_dict(), step.state_dict())
    assert set(fitted.callback_metrics) == {"train_loss", "val_loss", "val_accuracy"}


@pytest.mark.parametrize(
    "form", [torch.clone, lambda labels: labels.byte()[:, None], lambda labels: F.one_hot(labels).float()]
)
def test_figures_are_those_of_the_clean_view_over_uneven_batches(data, trainer, form):
    (points, labels, _), module = data, LightningDesenAT(DesenAT(Net()))
    (figures,) = trainer().test(module, loader(points, form(labels)), verbose=False)
    predicted = torch.cat(trainer().predict(module, loader(points)))
    logits = Net().eval()(points).detach()
    torch.testing.assert_close(predicted, logits)
    assert figures["test_loss"] == pytest.approx(F.cross_entropy(logits, labels).item())
    assert figures["test_accuracy"] == pytest.approx((logits.argmax(1) == labels).float().mean().item())


@pytest.mark.parametrize("ignore_index", [-100, 0])
@pytest.mark.parametrize("weight", [None, torch.tensor([0.2, 1.0, 7.5])])
def test_figures_are_the_whole_sets_whatever_is_ignored_or_weighted(data, trainer, ignore_index, weight):
    points, settings = data[0], {"weight": weight, "ignore_index": ignore_index}
    logits = Net().eval()(points).detach()
    labels = data[1].where(torch.arange(22) < 13, ignore_index)
    module = LightningDesenAT(DesenAT(Net(), loss=GraphSelfDistillLoss(**settings)))
    (figures,) = trainer().test(module, loader(points, labels), verbose=False)
    right = (logits.argmax(1) == labels)[labels != ignore_index]
    assert right.any()
    assert figures["test_accuracy"] == pytest.approx(right.float().mean().item())
    assert figures["test_loss"] == pytest.approx(F.cross_entropy(logits, labels, **settings).item(), rel=1e-5)


def test_mixed_precision_and_a_schedule(data, trainer):
    def with_schedule(parameters):
        optimizer = SGD(parameters)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    fitted = trainer(max_epochs=2, precision="bf16-mixed")
    fitted.fit(LightningDesenAT(DesenAT(Net(), scorer="online"), optimizer=with_schedule), loader(*data[:2]))
    assert fitted.optimizers[0].param_groups[0]["lr"] == 0.025
    assert fitted.callback_metrics["train_loss"].isfinite()


def test_a_step_left_in_eval_mode_is_refused(data, trainer):
    with pytest.raises(RuntimeError, match=r"call train\(\) on it before fit"):
        trainer(max_epochs=1).fit(LightningDesenAT(DesenAT(Net()).eval()), loader(*data))


def test_mistakes_are_named():
    step = DesenAT(Net())
    with pytest.raises(TypeError, match=r"such as DesenAT\(model\), got Net"):
        LightningDesenAT(Net())
    with pytest.raises(TypeError, match="function of the parameters"):
        LightningDesenAT(step, optimizer=SGD(step.parameters()))
    with pytest.raises(ValueError, match=r"\(points, labels, scores\), got dict"):
        LightningDesenAT(step).training_step({"pos": torch.rand(2, 9, 3)})
    with pytest.raises(ValueError, match="DesenATPlus takes no scores"):
        LightningDesenAT(DesenATPlus(Net())).training_step([torch.rand(2, 9, 3)] * 3)
