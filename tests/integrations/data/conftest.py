import numpy as np
import pytest

from desenat_integrations.data.preparation import Preparation


@pytest.fixture
def put(tmp_path):
    """Write text, bytes or an array under `tmp_path`."""

    def put(name, content=None):
        content = np.random.default_rng(0).normal(size=(40, 3)) if content is None else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            if isinstance(content, np.ndarray):
                (np.save if path.suffix.lower() == ".npy" else np.savetxt)(file, content)
            else:
                file.write(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture
def load(put):
    """The points of such a file, not normalised unless asked."""

    def load(name, content, **options):
        return Preparation(**{"normalize": False, **options})(put(name, content)).numpy()

    return load
