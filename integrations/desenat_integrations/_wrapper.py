"""The base of the adapters and the defences."""

from torch import nn


class ModelWrapper(nn.Module):
    """Holds `.model`, so that `eval()`, `to()` and `parameters()` reach it, and starts in its mode."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
        self.model = model
        self.training = model.training
