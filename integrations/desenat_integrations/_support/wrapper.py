"""The base of the adapters and the defences."""

from torch import nn

from desenat_aug.inference import check_module


class ModelWrapper(nn.Module):
    """Holds `.model`, so that `eval()`, `to()` and `parameters()` reach it, and starts in its mode."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        check_module(model)
        self.model = model
        self.training = model.training

    @property
    def wrapped_model(self) -> nn.Module:
        """Where a training step looks, to check that the model inside is in its mode too."""
        return self.model
