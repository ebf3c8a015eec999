import os
import sys
from pathlib import Path

import pytest

from desenat_integrations.__main__ import main
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.training import train
from desenat_integrations.training.recipes import resolve_settings

HERE = Path(__file__).parent
# It imports its neighbour by the path that the fixture below sets up.
collect_ignore = ["stateful_nets.py"]


@pytest.fixture(autouse=True)
def _outside_nets(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shapes_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "shapes.npz"
    save_npz(
        path, train=synthetic_shapes(42, num_points=64), test=synthetic_shapes(11, num_points=64, seed=1)
    )
    return path


@pytest.fixture
def tiny(shapes_file):
    """Settings for a run that takes a moment, with some of them changed."""
    usual = {
        "model": "outside_nets:Small",
        "method": "standard",
        "epochs": 3,
        "batch_size": 8,
        "num_points": 64,
        "preset": "quick",
    }
    return lambda **changes: resolve_settings({"data": str(shapes_file), **usual}, changes)


@pytest.fixture
def desenat(monkeypatch, capsys):
    """Run the program in this process. Returns its exit code, or its message, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["desenat", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def at_pass(monkeypatch):
    """Have the `Counting` network call `action(model)` at one of its training passes."""
    from outside_nets import Counting

    def arrange(number, action):
        monkeypatch.setattr(Counting, "on_step", lambda model, made: made == number and action(model))

    return arrange


@pytest.fixture
def interrupted(at_pass):
    def interrupt(model):
        raise KeyboardInterrupt

    def run(settings, out, **arguments):
        # The first pass of the third epoch.
        at_pass(11, interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(settings, out, cpu=True, **arguments)
        at_pass(0, None)

    return run
