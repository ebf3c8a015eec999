"""Backbones by name: the built-in ones, or a user's own as `package.module:factory`."""

from desenat_integrations.models.registry import MODELS, PART_MODELS, create_model

__all__ = ["MODELS", "PART_MODELS", "create_model"]
