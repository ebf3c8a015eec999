"""Modules that make a user's model map `(B, N, 3+F)` points to logits.

`adapters.pyg` and `adapters.lightning` need their own packages, so they are imported by name, as
`adapters.pointcept` is.
"""

from desenat_integrations.adapters.inputs import ChannelsFirst, OpenPointsModel
from desenat_integrations.adapters.outputs import SelectLogits

__all__ = ["ChannelsFirst", "OpenPointsModel", "SelectLogits"]
