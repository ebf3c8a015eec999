import re
import runpy

import pytest
import torch


def pytest_generate_tests(metafunc):
    examples = sorted((metafunc.config.rootpath / "examples").glob("*.py"))
    assert examples
    metafunc.parametrize("example", examples, ids=lambda path: path.stem)


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
@pytest.mark.slow
def test_the_example_learns_and_writes_nothing(example, capsys, monkeypatch, tmp_path):
    if "pyg" in example.stem and not hasattr(torch.jit, "script"):
        pytest.skip("PyG needs torch.jit.script, which this torch lacks")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    clean, corrupted = map(
        int, re.search(r"clean (\d+)%, corrupted (\d+)%", capsys.readouterr().out).groups()
    )
    # Each has ten classes.
    assert clean >= 60
    assert corrupted >= 40
    assert not list(tmp_path.iterdir())
