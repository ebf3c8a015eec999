"""Training a classifier by any of the methods, in a folder that survives a kill."""

from desenat_integrations.training.stages import train

__all__ = ["train"]
