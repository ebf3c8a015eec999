"""Each flag that a refusal names exists on the command that was refused, and mends the fault."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from desenat_integrations import Report
from desenat_integrations.runs import open_run
from desenat_integrations.runs.settings import essentials
from desenat_integrations.study.plan import read_study

TRAIN = "train --data scans --out run --model outside_nets:Small --method standard --epochs 1 --num-points 32"
MENDS = {"--test-share": ["0.25"], "--columns": ["E,N,H,rgb"]}


@pytest.fixture
def scans():
    """No split, a header that places no axis, a point without a return, and 8-bit colours."""
    random = np.random.default_rng(0)
    for number in range(8):
        rows = np.column_stack([random.random((41, 4)), random.integers(0, 256, (41, 3))])
        rows[7, 2] = np.nan
        (folder := Path("scans", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        np.savetxt(
            folder / f"{number}.csv", rows, delimiter=",", header="t,E,N,H,red,green,blue", comments=""
        )


def follow_advice(desenat, *arguments):
    """Add the flag that each refusal names, until the command works."""
    added = []
    while (code := desenat(*arguments)[0]) != 0:
        (flag,) = set(re.findall(r"--[\w-]+", code)) & MENDS.keys() - {*added}
        added.append(flag)
        arguments = (*arguments, flag, *MENDS[flag])
    return added


@pytest.mark.parametrize(("flags", "protocol"), [([], "deployed"), (["--published"], "official")])
def test_a_run_remembers_that_its_data_is_published(desenat, flags, protocol):
    Path("scans").mkdir()
    for split in ("train", "test"):
        with h5py.File(f"scans/ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = np.random.rand(4, 40, 3) - 0.5, np.arange(4)[:, None] % 2
    assert desenat(*TRAIN.split(), *flags)[0] == 0
    assert desenat("evaluate", "run", "--corruptions", "none", "--json", "a.json")[0] == 0
    assert Report.load("a.json").conditions.protocol == protocol


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.slow
def test_a_run_records_how_it_reads_and_later_commands_read_alike(scans, desenat):
    assert follow_advice(desenat, *TRAIN.split()) == list(MENDS)
    run = open_run("run")
    assert run.settings.columns == ("E", "N", "H", "red", "green", "blue")
    assert run.load_data("test").points.shape == (2, 32, 6)
    assert 0.9 < run.load_data().points[..., 3:].max() <= 1
    record = Path("run/run.json").read_bytes()
    for command in ["predict run scans/a/0.csv", "attribute run --regions 2", "evaluate run"]:
        assert "(--max-bytes)" in desenat(*command.split(), "--max-bytes", 100)[0]
        assert "(--drop-nan)" in desenat(*command.split(), "--no-drop-nan")[0]
        assert desenat(*command.split())[0] == 0
    assert "(--max-memory)" in desenat("report", "run", "--analyse", 1, "--max-memory", 10)[0]
    assert Path("run/run.json").read_bytes() == record


@pytest.mark.filterwarnings("ignore:dropped", "ignore:.*colours")
@pytest.mark.slow
def test_corrupt_demo_and_study_take_the_flags(scans, desenat):
    corrupt = "corrupt --data scans --benchmark pointcloud_c --out sets"
    assert follow_advice(desenat, *corrupt.split()) == list(MENDS)
    Path("s.toml").write_text('[grid]\nmethods = ["standard"]')
    assert follow_advice(desenat, "study", "s.toml", "--data", "scans", "--dry-run") == list(MENDS)
    assert "(--columns)" in desenat("demo", "--data", "scans", "--test-share", 0.25)[0]


def test_the_rows_of_a_study_read_alike():
    Path("s.toml").write_text("[rows.standard]\ndrop_nan = true")
    with pytest.raises(ValueError, match="drop_nan"):
        read_study(Path("s.toml"), data="scans")


def test_limits_and_streaming_do_not_make_another_run_but_the_up_axis_does(tiny):
    usual = essentials(tiny().stored())
    assert essentials(tiny(up="y", max_bytes=5, max_memory=5, max_classes=5, stream=True).stored()) == usual
    assert essentials(tiny(up="z").stored()) == usual | {"up": "z"}


@pytest.mark.filterwarnings("ignore:.*\\.pts")
def test_a_run_from_before_a_format_was_read_keeps_its_inputs(desenat):
    for number in range(4):
        (folder := Path("scans", "ab"[number % 2], "train")).mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{number}.xyz", np.random.default_rng(number).random((32, 3)))
    assert desenat(*TRAIN.split(), "--sampling", "random", "--preset", "quick")[0] == 0
    record = json.loads(Path("run/run.json").read_bytes())
    del record["settings"]["suffixes"], record["preparation"]
    record["version"] = 1
    record["settings"] |= {"z_up": record["settings"].pop("up") == "z", "xyz_only": False}
    Path("run/run.json").write_text(json.dumps(record))
    np.savetxt(folder / "other.pts", np.eye(3))
    assert len(open_run("run").load_data()) == 4
    assert "already finished" in desenat(*TRAIN.split())[1]
