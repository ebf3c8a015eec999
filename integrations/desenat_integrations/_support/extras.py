"""Saying which extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager

_TRAIN = {
    *("accelerate", "filelock", "h5py", "jinja2", "laspy", "lazrs", "mapbox_earcut", "matplotlib", "numba"),
    *("lzf", "platformdirs", "psutil", "rich", "safetensors", "scipy", "trimesh", "typer"),
}


@contextmanager
def train_extra() -> Iterator[None]:
    """Turn a failed import of one of the `[train]` packages into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _TRAIN:
            raise
        raise ImportError(f'this needs {package}: pip install "desenat-aug[train]"') from error
