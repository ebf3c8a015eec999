"""`desenat study` and `desenat tables`."""

import cProfile
import csv
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from desenat_integrations.evaluation import Report
from desenat_integrations.study.plan import read_study
from desenat_integrations.study.pool import Task, in_order, run_tasks
from desenat_integrations.study.results import Result, read_results
from desenat_integrations.study.tables import tabulate

STUDIES = sorted((Path(__file__).parents[3] / "bench/studies").glob("*.toml"))
SETTINGS = "[settings]\nepochs = 2\nbatch_size = 8\nnum_points = 64\n"
GRID = '[grid]\nmodels = ["outside_nets:Small"]\nmethods = ["standard"]\n'
SMALL = f"""{SETTINGS}{GRID}seeds = [0, 1]
[rows.desenat_sd]
options = {{ regions = 4 }}
[rows.no_distillation]
method = "desenat_sd"
seeds = [1]
options = {{ regions = 4, alpha = 0 }}
[evaluations.pointcloud_c]
protocol = "official"
[evaluations.cleaned]
protocol = "official"
benchmark = "pointcloud_c"
defence = "remove_outliers"
rows = ["standard"]
"""


@pytest.fixture
def study(desenat, shapes_file):
    def run(text, *flags):
        Path("study.toml").write_text(text)
        where = ["--data", shapes_file, "--out", "out", "--results", "results", "--cpu"]
        return desenat("study", "study.toml", *where, *flags)

    return run


def figures(folder):
    return [(result.row, result.settings["seed"], result.accuracy) for result in read_results(Path(folder))]


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_every_shipped_study_loads(path):
    assert "standard" in {trial.row for trial in read_study(path, data="shapes").trials}


def test_the_papers_comparison_has_each_backbones_recipe():
    study = read_study(next(path for path in STUDIES if "1_to_5" in path.name), data="shapes")
    recipes = {(t.settings.model, t.row): (t.settings.epochs, t.settings.batch_size) for t in study.trials}
    assert len(recipes) == 4 * 6
    assert recipes["pointmeta_s", "standard"] == (250, 32)
    assert recipes["pointmeta_s", "desenat_sd"] == (600, 32)
    assert recipes["apes_local", "desenat_sd"] == (200, 8)


@pytest.mark.slow
def test_a_study_shares_work_and_needs_only_its_results_to_know_what_is_done(
    study, desenat, shapes_file, tmp_path
):
    code, printed = study(SMALL)
    assert code == 0
    assert [
        len(list(Path("out").glob(part))) for part in ("runs/*", "runs/*/scores/[!.]*", "runs/*/baseline")
    ] == [5, 2, 0]
    assert "standard + remove_outliers" in printed
    assert printed.count("not those of training alone") == 2, "once under accuracy, and once under CE"
    results = read_results(Path("results"))
    assert len(results) == 5 + 2
    assert not any(str(tmp_path.parent) in path.read_text() for path in Path("results").iterdir())

    (run,) = Path("out/runs").glob("*.standard.seed0.*")
    desenat("evaluate", run, "--data", shapes_file, "--protocol", "official", "--json", "alone.json")
    assert results[0].accuracy == Report.load("alone.json").accuracy

    before = figures("results")
    shutil.rmtree("out")
    assert study(SMALL)[0] == 0
    assert not Path("out").exists()
    Path("results/outside_nets-Small.no_distillation.seed1.pointcloud_c.json").unlink()
    assert study(SMALL, "--jobs", 2)[0] == 0
    assert len(list(Path("out/runs").iterdir())) == 2
    assert figures("results") == before

    written = Path("results/tables.md").read_text()
    assert desenat("tables", "results", "--out", "rebuilt")[0] == 0
    assert Path("rebuilt/tables.md").read_text() == written


@pytest.mark.slow
def test_a_validation_study_trains_on_the_rest(study):
    assert study(f'split = "val"\n{SETTINGS}{GRID}[evaluations.modelnet40_c]')[0] == 0
    (result,) = read_results(Path("results"))
    assert result.settings["split"] == "fit"
    assert "10 shapes of 64 points (val split)" in Path("results/tables.md").read_text()


@pytest.mark.slow
def test_a_folder_of_sets_takes_the_place_of_generating(study, desenat, shapes_file):
    text, files = f"{SETTINGS}{GRID}[evaluations.pointcloud_c]", ["--files", "pointcloud_c=sets"]
    assert "unpack it there, or leave out --files" in study(text, *files)[0]
    how = ["--benchmark", "pointcloud_c", "--num-points", 64, "--seed", 7]
    assert desenat("corrupt", "--data", shapes_file, "--out", "sets", *how)[0] == 0
    assert study(text, *files)[0] == 0
    assert "seed 7" in read_results(Path("results"))[0].test

    shutil.copytree("sets", "moved")
    assert "Nothing is left" in study(text, "--files", "pointcloud_c=moved", "--dry-run")[1]
    # The clean set is the same, so a report's fingerprint would not tell.
    shutil.copy("moved/jitter_0.h5", "moved/jitter_4.h5")
    message, printed = study(text, "--files", "pointcloud_c=moved")
    assert "of another run or other sets: scored_fingerprint was" in message
    assert "Accuracy" not in printed


@pytest.mark.slow
def test_results_of_an_earlier_generator_are_not_taken_for_done(study):
    # The shapes have 64 points, so these are padded.
    text = f"{SETTINGS.replace('64', '96')}{GRID}[evaluations.pointcloud_c]"
    assert study(text)[0] == 0
    (path,) = Path("results").glob("*.json")
    stored = json.loads(path.read_bytes())
    stored["request"]["shapes"]["generator"] = 1
    path.write_text(json.dumps(stored))
    assert "generator was 1 and is now 2" in study(text)[0]


@pytest.mark.parametrize("name", ["modelnet40", "modelnet40_test_time", "validation"])
def test_the_stored_results_give_their_stored_figures(name):
    folder = STUDIES[0].parents[1] / "results" / name
    # Those of the first release are replaced.
    for earlier in folder.glob("tables.*"):
        shutil.copy(earlier, earlier.name)
    tabulate(folder, Path())
    assert Path("tables.csv").read_bytes() == (folder / "tables.csv").read_bytes()


def test_only_runs_some_rows_and_what_they_need(study):
    code, printed = study(SMALL, "--only", "no_distillation", "--dry-run")
    assert code == 0
    assert sorted(line.split()[0] for line in printed.splitlines()) == [
        "evaluate",
        "score",
        "train",
        "train",
    ]
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_failure_stops_no_other_run_and_a_changed_row_is_not_taken_for_done(study):
    text = f"{SETTINGS}{GRID}[rows.spatial]\nlr = 1e30\n[evaluations.pointcloud_c]\n"
    message, _ = study(text)
    assert message.startswith("error: 2 task(s) failed")
    assert "the loss became nan" in message
    assert [row for row, *_ in figures("results")] == ["standard"]
    message, _ = study(text.replace("lr = 1e30", "").replace("epochs = 2", "epochs = 1"))
    assert "epochs was 2 and is now 1" in message
    assert [row for row, *_ in figures("results")] == ["standard", "spatial"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no runs"),
        (GRID + "seed = [1]", "Did you mean 'seeds'"),
        (GRID + "seeds = 3", "seeds must be list"),
        (GRID + "seeds = [1, 1]", "lists a value twice"),
        ('[grid]\nmethods = ["standard"]\nmodels = ["pointnet2_sgg"]', "Did you mean 'pointnet2_ssg'"),
        (GRID + "[rows.mine]", "row 'mine': unknown method"),
        (GRID + '[rows."../up"]', "part of a file's name"),
        (GRID + "[rows.spatial]\nnum_points = 32", r"key in \[rows.spatial\]"),
        (GRID + "[rows.spatial]\noptions = { alpha = 0 }", "unknown spatial option"),
        (GRID + "[models.dgcnn]\nlr = 1", "unknown model of this study"),
        (GRID + '[evaluations.pointcloud_c]\nrows = ["standrd"]', "Did you mean 'standard'"),
        (GRID + '[evaluations.pointcloud_c]\ndefence = "magic"', "unknown defence"),
        (
            GRID + '[evaluations.pointcloud_c]\ndefence = "refocus"\ndefence_options.kep = 0.9',
            "Did you mean 'keep'",
        ),
        (GRID + '[rows.spatial]\n[evaluations.pointcloud_c]\nrows = ["standard"]', "no evaluation scores"),
        (
            GRID + '[evaluations.pointcloud_c]\n[evaluations.again]\nbenchmark = "pointcloud_c"',
            "the same test",
        ),
    ],
)
def test_a_mistake_in_the_file_is_refused_before_any_work(study, text, message):
    Path("study.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"study\.toml: .*{message}"):
        read_study(Path("study.toml"), data="shapes")


def test_the_longest_chain_starts_first():
    short, first = Task("short", int, 3), Task("first", int, 2)
    tasks = [short, first, Task("second", int, 2.5, [first]), Task("urgent", int, 0, urgent=True)]
    assert [task.name for task, _ in run_tasks(tasks, 1)] == ["urgent", "first", "short", "second"]
    assert in_order(tasks)[1] is first


def test_a_worker_that_dies_takes_only_its_dependants_with_it():
    dying = Task("dying", partial(os._exit, 9), 9)
    others = [Task(name, partial(os.mkdir, name), 1) for name in "abc"]
    ended = {
        task.name: failure for task, failure in run_tasks([dying, Task("next", int, 1, [dying]), *others], 2)
    }
    assert "died" in ended.pop("dying")
    assert ended == {"next": "it needs dying, which failed", "a": None, "b": None, "c": None}
    assert all(Path(name).is_dir() for name in "abc")


def test_ordering_and_running_take_work_in_proportion_to_the_tasks():
    def calls(count):
        tasks = [Task("shared", int, 1)]
        for _ in range(count):
            tasks += [train := Task("train", int, 1, tasks[:1]), Task("test", int, 1, [train], urgent=True)]
        profile = cProfile.Profile()
        assert len(profile.runcall(list, run_tasks(tasks, 1))) == len(tasks)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 11 * calls(100)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_study(ending):
    hold = "import time; print('working', flush=True); time.sleep(120)"
    script = (
        "from functools import partial\nfrom desenat_integrations.study.pool import Task, run_tasks\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"list(run_tasks([Task('hold', partial(exec, {hold!r}), 1)], 2))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        assert parent.stdout.readline().strip() == b"working"
        parent.send_signal(ending)
        started = time.monotonic()
        # The pipe closes once the worker has gone too.
        parent.stdout.read()
    assert time.monotonic() - started < 60


def store(row, seed, accuracy, *, model="pointnet", epochs=1):
    """A result whose five severities average to `accuracy`."""
    severities = {name: [value + step / 100 for step in range(-2, 3)] for name, value in accuracy.items()}
    Result(
        row=row,
        position=int(row != "standard"),
        request={
            "settings": {"model": model, "task": "classes", "seed": seed, "epochs": epochs},
            "shapes": {"scored_split": "test"},
        },
        test_time=[],
        test="PointCloud-C",
        notes=[],
        clean=0.9,
        moa=statistics.mean(accuracy.values()),
        official_mce=None,
        accuracy=severities,
        seconds={"training": 10.0 + seed, "scoring": 5.0},
        hardware="a CPU",
        jobs=1,
        versions={"torch": "2"},
    ).save(Path(f"results/{row}.{seed}.json"))


def tabulated():
    tabulate(Path("results"), Path())
    with Path("tables.csv").open(newline="") as file:
        return {(line["row"], line["metric"], line["column"]): line for line in csv.DictReader(file)}


def test_ce_is_the_papers():
    # PointNet++ in its Tables 2 and 4.
    standard = [81.03, 75.84, 75.16, 71.54, 54.92, 91.37, 90.58]
    robust = [88.31, 90.69, 78.60, 89.53, 71.06, 92.07, 91.91]
    for row, values in {"standard": standard, "desenat_sd": robust}.items():
        store(row, 0, {f"c{n}": value / 100 for n, value in enumerate(values)})
    found = [float(line["mean"]) for key, line in tabulated().items() if key[:2] == ("desenat_sd", "ce")]
    assert found == pytest.approx([0.616, 0.385, 0.862, 0.368, 0.642, 0.919, 0.859, 0.664], abs=0.0015)


def test_tables_give_mean_spread_and_cost_over_seeds():
    values = [0.5, 0.6, 0.8]
    for seed, value in enumerate(values):
        store("standard", seed, {"jitter": value}, model="my_nets:a|b")
    lines = tabulated()
    assert float(lines["standard", "accuracy", "jitter"]["sd"]) == pytest.approx(
        statistics.stdev(values), rel=1e-5
    )
    assert float(lines["standard", "seconds", "total"]["mean"]) == 16
    assert (
        "| standard | undeclared | 3 | 90.0 ± 0.0 | 63.3 ± 15.3 | 63.3 ± 15.3 |"
        in Path("tables.md").read_text()
    )
    assert r"63.3 $\pm$ 15.3" in Path("tables.tex").read_text()
    store("standard", 3, {"jitter": 0.9}, model="my_nets:a|b", epochs=2)
    with pytest.raises(ValueError, match="different settings: epochs"):
        tabulated()
    Path("results/standard.3.json").write_text(json.dumps({"format": "desenat-result", "version": 1}))
    with pytest.raises(ValueError, match=r"standard\.3\.json is damaged"):
        tabulated()
