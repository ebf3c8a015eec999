"""The bases of the adapters, the defences and the augmentations."""

from inspect import signature

from torch import nn

from desenat_aug.inference import check_module


class ShowsSettings(nn.Module):
    """Prints the arguments that it keeps as attributes."""

    def extra_repr(self) -> str:
        names = signature(type(self)).parameters
        return ", ".join(f"{name}={vars(self)[name]!r}" for name in names if name in vars(self))


class ModelWrapper(ShowsSettings):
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
