"""Backbones by name: the built-in ones, or a user's own as `package.module:factory`."""

from desenat_integrations.models.registry import MODELS, create_model

__all__ = ["MODELS", "create_model"]
