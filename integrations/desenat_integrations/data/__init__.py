"""Reading labelled point clouds."""

from desenat_integrations.data.archives import save_npz
from desenat_integrations.data.clouds import Mesh
from desenat_integrations.data.dataset import PointDataset, fingerprint
from desenat_integrations.data.disk import DiskDataset, open_dataset
from desenat_integrations.data.loading import load_dataset

__all__ = ["DiskDataset", "Mesh", "PointDataset", "fingerprint", "load_dataset", "open_dataset", "save_npz"]
