import csv
import errno
import io
import os
import re
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from typer.testing import CliRunner

from desenat_integrations import (
    ModelNet40C,
    PointCloudC,
    Report,
    classify,
    evaluate,
    load_dataset,
    load_model,
)
from desenat_integrations.cli import app
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.defences import DEFENCES
from desenat_integrations.evaluation import predict
from desenat_integrations.runs import Settings
from desenat_integrations.workflows.reports import load_reports, report_path
from desenat_integrations.workflows.sets import benchmark_source


def desenat(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def same_predictions(first, second):
    return all(np.array_equal(row, second.predictions[name]) for name, row in first.predictions.items())


@pytest.fixture(scope="module")
def trained(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("trained")
    save_npz(folder / "data.npz", train=synthetic_shapes(60, num_points=64, seed=1), test=shapes)
    flags = "--model pointnet --method standard --epochs 6 --batch-size 8 --num-points 32 --z-up --cpu"
    desenat("train", "--data", folder / "data.npz", "--out", folder / "run", *flags.split())
    answers = predict(load_model(folder / "run"), shapes.points)
    assert len(answers.unique()) > 1, "a model with one answer would pass every comparison of predictions"
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "run")


@pytest.fixture
def data(trained):
    return trained / "data.npz"


@pytest.mark.slow
def test_evaluate_reads_data_as_the_run_did(run, data, tmp_path):
    output = desenat(
        "evaluate",
        run,
        "--data",
        data,
        "--protocol",
        "official",
        "--seed",
        3,
        "--json",
        tmp_path / "out.json",
        "--device",
        "cpu",
    )
    assert "run (strict track): PointCloud-C, generated sets (seed 3), official protocol" in output
    assert "12 shapes of 32 points" in output
    sets = PointCloudC.generate(load_dataset(data, "test", num_points=32, z_up=True), seed=3)
    expected = evaluate(load_model(run), sets)
    for report in (Report.load(tmp_path / "out.json"), *load_reports(run)):
        assert report.conditions == expected.conditions
        assert same_predictions(report, expected)


@pytest.mark.slow
def test_large_scans_are_not_held_whole_for_a_benchmark_that_draws_from_all_points(tmp_path):
    def read(benchmark, points):
        (tmp_path / f"{points}/a/test").mkdir(parents=True, exist_ok=True)
        for number in range(40):
            np.save(tmp_path / f"{points}/a/test/{number}.npy", torch.rand(points, 3))
        tracemalloc.start()
        try:
            shapes = benchmark_source(Settings(data=str(tmp_path / str(points))), benchmark)
            return shapes.points.shape[1], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert read(ModelNet40C, 10_000)[0] == 10_000
    (size, peak), (_, usual) = read(ModelNet40C, 50_000), read(PointCloudC, 50_000)
    assert size == 1024
    # Whole, they would take 24 MB.
    assert peak < 2 * usual < 12e6


@pytest.mark.slow
def test_evaluate_defaults_to_the_runs_data(run, data):
    assert desenat("evaluate", run) == desenat("evaluate", run, "--data", data)


@pytest.mark.slow
def test_evaluate_asks_for_data_that_has_moved(run, data):
    record = run / "run.json"
    record.write_text(record.read_text(encoding="utf-8").replace("data.npz", "moved.npz"), encoding="utf-8")
    with pytest.raises(FileNotFoundError, match=r"moved\.npz, which is gone.*--data"):
        desenat("evaluate", run)
    assert "Saved" in desenat("evaluate", run, "--data", data)


@pytest.mark.slow
def test_predict_reads_files_as_the_run_read_its_data(run, data, shapes, tmp_path):
    files = [tmp_path / f"scan {number}.csv" for number in range(len(shapes))]
    for file, cloud in zip(files, shapes.points.double().numpy(), strict=True):
        # Far from the origin, at another scale, and with a column that the model does not take.
        np.savetxt(file, np.c_[50 * cloud + 1e5, np.ones(len(cloud))], delimiter=",")
    outputs = []
    for flags, z_up in (([], True), (["--no-z-up"], False)):
        expected = predict(load_model(run), load_dataset(data, "test", num_points=32, z_up=z_up).points)
        outputs.append(desenat("predict", run, *files, "--device", "cpu", *flags).splitlines())
        assert outputs[-1] == [
            f"{file}\t{shapes.classes[k]}" for file, k in zip(files, expected, strict=True)
        ]
    assert outputs[0] != outputs[1]


def test_predict_names_a_file_that_it_cannot_read(run, tmp_path):
    with pytest.raises(ValueError, match=r"scan\.docx is not a shape's file"):
        desenat("predict", run, tmp_path / "scan.docx")
    with pytest.raises(FileNotFoundError, match=r"absent\.ply"):
        desenat("predict", run, tmp_path / "absent.ply")


@pytest.mark.slow
def test_evaluate_runs_on_the_best_device(device, run, data):
    seen = set()
    with register_module_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].device.type)):
        desenat("evaluate", run, "--data", data, "--benchmark", "modelnet40_c", "--protocol", "paper")
    assert seen == {device.type}
    assert [report.conditions.protocol for report in load_reports(run)] == ["paper"]


@pytest.mark.slow
def test_viewpoint_is_scored_and_stands_beside_a_run_without_it(run, data, tmp_path):
    plain = shutil.copytree(run, tmp_path / "plain")
    desenat("evaluate", plain, "--data", data)
    output = desenat("evaluate", run, "--data", data, "--viewpoint")
    assert "viewpoint, strays and missing_returns are outside the benchmark" in output
    assert load_reports(run)[0].moa == load_reports(plain)[0].moa
    forms = [tmp_path / f"out.{suffix}" for suffix in ("md", "csv", "html")]
    desenat("report", run, "--baseline", plain, *(f"--out={path}" for path in forms))
    assert all("viewpoint" in path.read_text(encoding="utf-8") for path in forms)
    assert "| viewpoint | – | " in forms[0].read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_plain_evaluation_keeps_the_further_tests_of_an_earlier_one(run):
    desenat("evaluate", run, "--corruptions", "jitter", "--saliency", "--viewpoint")
    desenat("evaluate", run, "--corruptions", "jitter")
    (report,) = load_reports(run)
    assert (list(report.accuracy), len(report.saliency)) == (["jitter", "viewpoint"], 2)


@pytest.mark.slow
def test_a_quick_look_says_that_it_is_partial(run, make_folder, tmp_path):
    files = ["--files", make_folder("pointcloud_c", shapes=12)]
    for source in ([], ["--protocol", "official"], files):
        flags = ["--subset", 6, "--corruptions", "jitter,rotate", "--json", tmp_path / "a.json"]
        assert "only 6 of the 12 test shapes" in desenat("evaluate", run, *source, *flags)
        report = Report.load(tmp_path / "a.json")
        assert (report.partial, len(report.labels), list(report.accuracy)) == (True, 6, ["jitter", "rotate"])
    assert np.bincount(report.labels).tolist() == [2, 2, 2]
    output = desenat("evaluate", run, "--subset", 99, "--corruptions", "none")
    assert "12 shapes of 32 points, partial" in output
    assert re.search(r"^Clean +[\d.]+ ", output, re.M)
    with pytest.raises(ValueError, match="Did you mean 'jitter'"):
        desenat("evaluate", run, "--corruptions", "rotate,jiter")


def test_a_read_only_run_still_gets_its_json(run, tmp_path, monkeypatch):
    # Permissions do not bind root.
    def read_only(dir):
        if dir == run:
            raise PermissionError(errno.EACCES, "Permission denied")
        return io.BytesIO()

    monkeypatch.setattr("desenat_integrations._support.outputs.TemporaryFile", read_only)
    with pytest.raises(ValueError, match=r"Permission denied.*--json"):
        desenat("evaluate", run)
    with pytest.raises(PermissionError, match="nothing can be saved"):
        desenat("attribute", run)
    with pytest.warns(UserWarning, match="cannot be written to"):
        desenat("evaluate", run, "--corruptions", "none", "--json", tmp_path / "mine.json")
    assert Report.load(tmp_path / "mine.json").clean is not None
    assert not load_reports(run)


@pytest.mark.slow
def test_two_commands_show_which_files_fail_and_why(run, shapes, tmp_path):
    # Each scan lies in the folder of the class after the one that the model takes it for.
    model, scans = load_model(run), tmp_path / "scans"
    for name in shapes.classes:
        (scans / name / "test").mkdir(parents=True)
    for number, cloud in enumerate(shapes.points):
        answer = shapes.classes.index(classify(model, cloud).name)
        np.save(scans / shapes.classes[answer - 1] / "test" / f"{number}.npy", cloud)
    desenat("evaluate", run, "--data", scans, "--corruptions", "jitter", "--mistakes", tmp_path / "wrong.csv")
    desenat("report", run)
    with (tmp_path / "wrong.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["file"] for row in rows} == set(map(str, scans.rglob("*.npy")))
    assert all(classify(model, row["file"]).name == row["answer"] != row["class"] for row in rows)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert page.count("</span> taken for <") == 12
    assert "<dt>Deployed protocol" in page


@pytest.mark.slow
def test_test_time_changes_get_a_report_of_their_own(run, data):
    common = ["evaluate", run, "--data", data, "--device", "cpu", "--protocol", "official"]
    desenat(*common)
    desenat(*common, "--defence", "remove_outliers", "--order-independent")
    plain, defended = load_reports(run)
    assert (plain.title, defended.title) == ("run", "run + order_independent + remove_outliers")
    assert report_path(run, defended).name.endswith("-order_independent-remove_outliers.json")
    model = DEFENCES["remove_outliers"](load_model(run, order_independent=True))
    sets = PointCloudC.generate(load_dataset(data, "test", num_points=32, z_up=True))
    assert same_predictions(defended, evaluate(model, sets))
    assert not same_predictions(defended, plain)


@pytest.mark.slow
def test_a_defence_takes_options(run, data):
    common = ["evaluate", run, "--data", data, "--device", "cpu", "--defence", "remove_outliers"]
    common += ["--protocol", "official"]
    desenat(*common)
    desenat(*common, "--defence-option", "deviations=0.1")
    usual, strict = load_reports(run)
    assert strict.title == "run + remove_outliers (deviations=0.1)"
    model = DEFENCES["remove_outliers"](load_model(run), deviations=0.1)
    sets = PointCloudC.generate(load_dataset(data, "test", num_points=32, z_up=True))
    assert same_predictions(strict, evaluate(model, sets))
    assert not same_predictions(strict, usual)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--defence-option", "keep=0.9"], "no effect without a defence"),
        (["--defence", "refocus", "--defence-option", "kep=0.9"], "Did you mean 'keep'"),
        (["--defence", "remove_outliers", "--defence-option", "deviations=many"], "deviations must be"),
    ],
)
def test_a_bad_defence_option_is_named(run, flags, message):
    with pytest.raises(ValueError, match=message):
        desenat("evaluate", run, *flags)


@pytest.mark.slow
def test_files_that_we_wrote_are_reported_as_generated(run, data, tmp_path):
    desenat(
        "corrupt",
        "--data",
        data,
        "--benchmark",
        "pointcloud_c",
        "--out",
        tmp_path / "sets",
        "--seed",
        4,
        "--z-up",
    )
    (tmp_path / "sets" / "scale_0.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"scale_0\.h5"):
        desenat("evaluate", run, "--files", tmp_path / "sets")
    output = desenat("evaluate", run, "--files", tmp_path / "sets", "--partial")
    assert "generated sets (seed 4), official protocol, 12 shapes of 64 points, partial" in output


@pytest.mark.parametrize("benchmark_name", ["pointcloud_c", "modelnet40_c"])
@pytest.mark.slow
def test_the_limit_on_a_set_has_the_flag_that_its_refusal_names(run, make_folder, benchmark_name):
    command = ["evaluate", run, "--benchmark", benchmark_name, "--files", make_folder(benchmark_name)]
    with pytest.raises(ValueError, match=r"max_bytes=100: .*--max-bytes"):
        desenat(*command, "--max-bytes", 100)
    assert "Saved" in desenat(*command, "--max-bytes", 10**6)


@pytest.mark.slow
def test_files_without_names_take_the_runs(run, shapes, make_folder):
    desenat("evaluate", run, "--files", make_folder("pointcloud_c"))
    assert load_reports(run)[0].classes == tuple(shapes.classes)


@pytest.mark.slow
def test_a_run_of_xyz_takes_no_further_channels_from_other_data(run, shapes, tmp_path):
    save_npz(tmp_path / "six.npz", test=replace(shapes, points=torch.cat([shapes.points, -shapes.points], 2)))
    for source, name in (([], "three.json"), (["--data", tmp_path / "six.npz"], "six.json")):
        desenat("evaluate", run, *source, "--corruptions", "none", "--json", tmp_path / name)
    three, six = (Report.load(tmp_path / name) for name in ("three.json", "six.json"))
    assert np.array_equal(three.probabilities, six.probabilities)


def test_data_with_a_class_that_the_run_lacks_is_refused(run, shapes, tmp_path):
    save_npz(tmp_path / "other.npz", test=replace(shapes, classes=["more", *shapes.classes[1:]]))
    with pytest.raises(ValueError, match="other classes"):
        desenat("evaluate", run, "--data", tmp_path / "other.npz")
    assert not load_reports(run)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--partial", "--partial"),
        ("--data a --files b", "either --data"),
        ("--files b --seed 1", "--seed"),
        ("--data a --partial", "--partial"),
        ("--data a --benchmark modelnet_c", "Did you mean 'modelnet40_c'"),
        ("--data a --defence refocs", "Did you mean 'refocus'"),
        ("--data a --device gpu", "cannot use device 'gpu'"),
        ("--data a --device cuda:99", "cannot use device"),
    ],
)
def test_wrong_flags_are_explained(run, flags, message):
    with pytest.raises(ValueError, match=message):
        desenat("evaluate", run, *flags.split())


@pytest.fixture
def evaluated(make_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for run, jitter in (("standard", 0.6), ("a/robust", 0.8), ("b/robust", 0.9)):
        for which in ("pointcloud_c", "modelnet40_c"):
            report = replace(make_report(which, {"jitter": jitter}), examples={})
            report.save(report_path(run, report))


@pytest.mark.usefixtures("evaluated")
def test_compare_sets_runs_side_by_side(tmp_path):
    output = desenat(
        "compare", "a/robust", "b/robust", "standard", "--baseline", "standard", "--out", "out.md"
    )
    assert output.count("By corruption") == 2
    table = (tmp_path / "out.md").read_text(encoding="utf-8")
    assert (
        "| Accuracy, % (CE) | standard (generated) | a/robust (generated) | b/robust (generated) |" in table
    )
    assert "| jitter | 60.0 | 80.0 (0.500) | 90.0 (0.250) |" in table
    assert "ModelNet40-C" not in desenat("compare", "standard", "a/robust", "--benchmark", "pointcloud_c")


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize(
    ("lacking", "order"),
    [("point*", ["ModelNet40-C", "PointCloud-C"]), ("model*", ["PointCloud-C", "ModelNet40-C"])],
)
def test_a_test_that_only_the_baseline_took_comes_last(tmp_path, lacking, order):
    next((tmp_path / "a/robust/reports").glob(lacking)).unlink()
    desenat("report", "a/robust", "--baseline", "standard", "--out", "out.html")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    first, second = (page.index(f"<h2>{title}</h2>") for title in order)
    assert first < second < page.index("<li>standard alone</li>")
    assert all(f"<dt>{term}" in page for term in ("ER", "Paper mCE"))


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("digit", ["1", "f"])
def test_after_the_shapes_change_the_latest_report_leads_with_a_warning(make_report, digit):
    for later, (fingerprint, shapes) in enumerate([("8", 33), (digit, 36)], 1):
        report = make_report(shapes=shapes, conditions={"fingerprint": fingerprint * 64})
        report.save(path := report_path("a/robust", report))
        os.utime(path, (path.stat().st_mtime + later,) * 2)
    with pytest.warns(UserWarning, match="different shapes|has no report") as caught:
        output = desenat("compare", "a/robust", "--baseline", "standard", "--benchmark", "pointcloud_c")
    assert output.index("36 shapes") < output.index("33 shapes") < output.index("30 shapes")
    stale, *lacking = (str(warning.message) for warning in caught)
    assert "a/robust has taken one test on different shapes" in stale
    assert ["standard has no report" in line and "30 shapes" not in line for line in lacking] == [True] * 2


@pytest.mark.usefixtures("evaluated")
def test_compare_takes_report_files_and_names_what_has_none(tmp_path):
    assert "model: PointCloud-C" in desenat("compare", *(tmp_path / "standard/reports").glob("point*"))
    with pytest.raises(ValueError, match="a has no report: `desenat evaluate`"):
        desenat("compare", "standard", "a")
    with pytest.raises(FileNotFoundError, match="absent"):
        desenat("compare", "standard", "--baseline", "absent")


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.slow
def test_a_runs_name_stays_text_everywhere(run, tmp_path):
    run = run.rename(tmp_path / "模型\x1b[2J")
    lines = [["evaluate", run], ["compare", run, "--out", run / "a.md"], ["attribute", run, "--regions", 2]]
    for words in [*lines, ["report", run, "--analyse", 1]]:
        # With colour, so that nothing strips an escape for us.
        output = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False, color=True).output
        assert r"模型\x1b[2J" in output
        assert "\x1b" not in output
    page = (run / "report.html").read_text(encoding="utf-8")
    assert r"Model 1 is 模型\x1b[2J" in page
    assert "\x1b" not in page


@pytest.mark.slow
def test_report_writes_a_page_in_the_run(run, make_report):
    report = make_report()
    report.save(report_path(run, report))
    assert str(run / "report.html") in desenat("report", run)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<title>Robustness report: run</title>" in page
    assert page.count('<figure class="card">') == 8
    assert "<dt>Clean, mOA</dt>" in page
    # This report does not name them, so they come from the run.
    assert all(f'<td class="word">{fact}</td>' in page for fact in ("data.npz", "standard", "pointnet"))
    assert all(each.description in page for each in PointCloudC.corruptions.values())
    assert not any(f"<dt>{term}" in page for term in ("mCE", "ER", "Paper mCE"))
