import re
import runpy

import pytest


def pytest_generate_tests(metafunc):
    examples = sorted((metafunc.config.rootpath / "examples").glob("*.py"))
    assert examples
    metafunc.parametrize("example", examples, ids=lambda path: path.stem)


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_the_example_learns_and_writes_nothing(example, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    clean, corrupted = map(
        int, re.search(r"clean (\d+)%, corrupted (\d+)%", capsys.readouterr().out).groups()
    )
    # Each has ten classes.
    assert clean >= 60
    assert corrupted >= 40
    assert not list(tmp_path.iterdir())
