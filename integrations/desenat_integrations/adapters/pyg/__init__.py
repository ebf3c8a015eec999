"""PyTorch Geometric: its models on our clouds, and the filter and perturbation on its `Data` and `Batch`."""

try:
    from desenat_integrations.adapters.pyg.model import PyGModel
    from desenat_integrations.adapters.pyg.transforms import PyGFilter, PyGPerturb
except ModuleNotFoundError as error:
    raise ImportError("this needs PyTorch Geometric: pip install torch-geometric") from error

__all__ = ["PyGFilter", "PyGModel", "PyGPerturb"]
