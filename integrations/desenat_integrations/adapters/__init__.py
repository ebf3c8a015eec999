"""Modules that make a user's model map `(B, N, 3+F)` points to logits.

`adapters.pyg` and `adapters.lightning` need their own packages, so they are imported by name, as
`adapters.pointcept` is.
"""

from desenat_integrations.adapters.wrappers import ChannelsFirst, OpenPointsModel, SelectLogits

__all__ = ["ChannelsFirst", "OpenPointsModel", "SelectLogits"]
