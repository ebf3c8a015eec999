import os
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from desenat_integrations.cli import app
from desenat_integrations.report import write_reports
from desenat_integrations.workflows.reports import load_reports, report_path


def desenat(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def report(make_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = replace(make_report(), examples={})
    report = replace(
        report, predictions={k: v for k, v in report.predictions.items() if k[0] in ("clean", "scale")}
    )
    report.save("mine.json")
    return report


THEIRS = {
    "run.json": b'{\n "format": "desenat-run",\n "version": 1\n}',
    "scan.csv": b"x,y,z\n1,2,3\n",
    "index.html": b"<!doctype html><title>Mine</title>",
    "notes.md": b"**My 30 shapes**\n\n| a |\n| --- |\n\nWhat I think of them.\n",
    "table.tex": b"\\begin{table}\n\\centering\n\\caption{Mine}\n\\end{table}\n",
    "paper.pdf": b"%PDF-1.5\n/PTEX.InfoDict /Creator (desenat figure)",
    "photo.png": b"\x89PNG\r\n\x1a\n",
    "logo.svg": b"<?xml version='1.0'?><svg/>",
}


@pytest.mark.parametrize("name", THEIRS)
@pytest.mark.slow
def test_an_output_replaces_its_own_kind_and_nothing_else(report, name):
    Path(name).write_bytes(THEIRS[name])
    for command in ("compare", "report"):
        with pytest.raises(ValueError, match=f"{name} would be overwritten"):
            desenat(f"{command} mine.json --out first.md --out {name}")
    for write in (report.save, lambda path: write_reports(path, report)):
        with pytest.raises(ValueError, match="would be overwritten"):
            write(name)
    assert Path(name).read_bytes() == THEIRS[name]
    assert not Path("first.md").exists()
    Path(name).unlink()
    for _ in range(2):
        assert "Wrote" in desenat(f"report mine.json --out {name}")


def test_an_input_is_never_replaced_under_any_name(report):
    os.link("mine.json", "linked.json")
    report.save("other.json")
    for name, cause in {
        "mine.json": "is an input",
        "linked.json": "is an input",
        "other.json": "not an earlier",
    }.items():
        with pytest.raises(ValueError, match=cause):
            desenat(f"compare mine.json --out {name}")


def test_two_kinds_of_csv_do_not_replace_each_other():
    with pytest.raises(ValueError, match="two outputs"):
        desenat("report mine.json --out a.csv --mistakes a.csv")
    for _ in range(2):
        desenat("report mine.json --out a.csv --mistakes b.csv")
    with pytest.raises(ValueError, match="would be overwritten"):
        desenat("report mine.json --out b.csv")


def test_a_place_that_cannot_be_written_is_refused_first():
    with pytest.raises(NotADirectoryError, match="nothing can be saved in"):
        desenat("report mine.json --out first.md --out mine.json/deeper/a.md")
    Path("folder.md").mkdir()
    with pytest.raises(ValueError, match="is a folder"):
        desenat("report mine.json --out first.md --out folder.md")
    assert not Path("first.md").exists()


def test_evaluations_of_other_sets_are_all_kept_and_shown_as_one(report):
    further = {("saliency_100", 0): report.labels}
    fuller = replace(
        report,
        predictions=report.predictions | further,
        point_counts=report.point_counts | dict.fromkeys(further, 924),
    )
    for each in (fuller, report, report):
        each.save(report_path("run", each))
    assert len([*Path("run/reports").iterdir()]) == 2
    (joined,) = load_reports("run")
    assert (joined.saliency, joined.moa) == ({"saliency_100": 1}, report.moa)
    # Other answers to the same set mean other weights.
    changed = replace(report, predictions=report.predictions | {("clean", 0): report.labels})
    changed.save(report_path("run", changed))
    assert sorted(each.clean for each in load_reports("run")) == [0.8, 1]


def test_defences_whose_names_differ_only_in_signs_keep_their_reports(report):
    assert len({report_path("run", replace(report, test_time=(each,))) for each in ("a=1", "a=-1")}) == 2


def test_seeds_that_took_different_tests_are_refused(report):
    for seed in range(2):
        replace(report, conditions=replace(report.conditions, seed=seed)).save(f"mine_{seed}.json")
    with pytest.raises(ValueError, match="did not take the same test: they differ in seed"):
        desenat("compare mine_0.json mine_1.json --seeds")


@pytest.mark.parametrize(
    ("names", "weights", "are_seeds"),
    [
        ("epoch_100 epoch_200", "a a", False),
        ("epoch_1 epoch_2", "a a", False),
        ("seed0_step1 seed0_step2", "a a", False),
        ("width64 width128", "a a", False),
        ("mine_0 mine_1", "epoch=3.ckpt epoch=4.ckpt", False),
        ("mine_0 mine_1", "best.pth best.pth", True),
        ("mine_42 mine_43", "a b", True),
        ("seed1_epoch_9 seed500_epoch_9", "a a", True),
    ],
)
def test_only_seeds_are_called_seeds(report, names, weights, are_seeds):
    for name, model in zip(names.split(), weights.split(), strict=True):
        replace(report, name=model).save(f"{name}.json")
    line = f"compare {names.replace(' ', '.json ')}.json --seeds"
    if are_seeds:
        assert "80.0 ± 0.0" in desenat(line)
    else:
        with pytest.raises(ValueError, match="only in a number after 'seed'"):
            desenat(line)
