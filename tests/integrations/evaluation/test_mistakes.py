import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from desenat_integrations import PointCloudC, PointDataset, Report, evaluate
from desenat_integrations.evaluation.mistakes import most_confident
from desenat_integrations.report import print_reports, write_mistakes, write_reports

FILES = ("scans/a/0.ply", "scans/b/<i>1,é.ply", "scans/c/2.ply", "scans/a/3.ply")


@pytest.fixture
def report(make_report):
    """Shapes 1 and 2 are wrong when clean, shape 0 from jitter 3 on, and shape 3 never."""
    names = ["clean", *PointCloudC.corruptions]
    report = make_report(
        results=dict.fromkeys(names, np.array([0, 1, 2, 0])),
        labels=np.array([0, 1, 2, 0]),
        classes=("a", "=b", "c"),
        files=FILES,
        probabilities=np.array([0.5, 0.625, 0.75, 0.875]),
    )
    report.predictions["clean", 0] = np.array([0, 2, 1, 0])
    report.predictions["rotate", 5] = np.array([0, 1, 0, 0])
    report.predictions.update({("jitter", k): np.array([1, 1, 2, 0]) for k in (3, 4, 5)})
    return report


def test_the_wrong_files_are_listed_after_saving(report, tmp_path):
    report.save(tmp_path / "report.json")
    stored = json.loads((tmp_path / "report.json").read_bytes())
    assert (stored["files"], [each["file"] for each in stored["mistakes"]]) == (
        [*FILES],
        [FILES[2], FILES[1]],
    )
    write_mistakes(tmp_path / "wrong.csv", Report.load(tmp_path / "report.json"))
    with (tmp_path / "wrong.csv").open(encoding="utf-8", newline="") as file:
        assert [row[:6] for row in csv.reader(file)] == [
            ["file", "class", "answer", "probability", "broken_by", "wrong_when_clean"],
            [FILES[2], "c", "'=b", "0.75", "rotate:5", "True"],
            [FILES[1], "'=b", "c", "0.625", "", "True"],
            [FILES[0], "a", "a", "0.5", "jitter:3", "False"],
        ]


def test_the_page_has_the_confusion_matrix_and_the_files_without_their_folder(report, tmp_path):
    write_reports(tmp_path / "page.html", report)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    matrix = page.partition('<table class="matrix">')[2].partition("</table>")[0]
    assert re.findall(r"<td[^>]*>(\d*)</td>", matrix) == ["2", "", "", "", "", "1", "", "1", ""]
    assert "b/&lt;i&gt;1,é.ply" in page
    assert "scans/" not in page


def test_the_summary_shows_rare_classes_that_fail(make_report, capsys):
    labels = np.repeat([0, 1, 2], [260, 20, 20])
    answers = np.where(np.isin(np.arange(300), [260, 280, 281, 282, 283]), labels, 0)
    print_reports(make_report(results={"clean": answers}, labels=labels, classes=("car", "sign", "person")))
    printed = capsys.readouterr().out
    assert re.findall(r"^(Clean|Class mean) +([\d.]+)", printed, re.M) == [
        ("Clean", "88.3"),
        ("Class mean", "41.7"),
    ]
    assert "Worst on clean shapes: sign 5.0 % of 20; person 20.0 % of 20." in printed


def test_the_gallery_is_not_filled_by_one_confusion():
    labels, answers = np.zeros(8, int), np.array([0, 1, 1, 1, 1, 1, 2, -1])
    assert most_confident(labels, answers, np.linspace(1, 0.3, 8), 5) == [1, 2, 3, 6, 4]


@pytest.mark.slow
def test_the_points_that_caused_a_mistake_get_its_shapley_value(tmp_path):
    def by_ground(points):
        """Class 1 if any point is low."""
        return torch.stack([torch.zeros(len(points)), 4.0 * (points[..., 1] < -0.5).any(1) - 1], 1)

    points = torch.rand(3, 128, 3) / 2
    points[1, :32, 1] = -0.7
    sets = PointCloudC.generate(PointDataset(points, torch.zeros(3, dtype=torch.int64), ["pole", "bush"]))
    evaluate(by_ground, sets, explain=5).save(tmp_path / "report.json")
    report = Report.load(tmp_path / "report.json")
    assert report.probabilities == pytest.approx(torch.tensor([1.0, 3, 1]).sigmoid().numpy())
    ((shape, cloud),) = report.explained.items()
    assert shape == 1
    assert cloud[:, :3] == pytest.approx(points[1].numpy(), abs=1e-3)
    assert cloud[:, 3].sum() == pytest.approx(3, abs=0.01)
    # The other points change nothing, unless they share a region with low ones.
    assert cloud[:32, 3].sum() > 2.7
    write_reports(tmp_path / "page.html", report)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r">(\w+)</span> taken for <[^>]+>(\w+)</span>, at ([\d.]+)", page) == [
        ("pole", "bush", "0.95")
    ]


@pytest.mark.parametrize("count", [1, 2])
def test_a_report_of_the_clean_set_alone_says_that_it_is_partial(report, tmp_path, capsys, count):
    alone = replace(report, predictions={("clean", 0): report.predictions["clean", 0]}, examples={})
    alone.save(tmp_path / "alone.json")
    reports = [Report.load(tmp_path / "alone.json") for _ in range(count)]
    assert (reports[0].clean, reports[0].moa, reports[0].partial) == (0.5, None, True)
    for suffix in ("html", "md", "tex", "csv", "json"):
        write_reports(path := tmp_path / f"out.{suffix}", reports, baseline=reports[0])
        assert "partial" in path.read_text(encoding="utf-8")
    print_reports(reports, baseline=reports[0])
    printed = capsys.readouterr().out
    assert "none of the benchmark's corruptions was scored" in printed
    assert "mOA" not in printed
    with pytest.raises(ValueError, match="no corrupted set"):
        write_reports(tmp_path / "out.pdf", reports)


def test_a_subset_is_partial_and_has_no_official_mce(make_report):
    report = make_report(conditions={"origin": "official", "seed": None, "subset_of": 2468})
    assert (report.partial, report.mce) == (True, None)
    assert "Partial: only 30 of the 2,468 test shapes were scored." in report.notes


@pytest.mark.slow
def test_the_figure_has_a_panel_a_corruption_and_a_line_a_model(make_report, tmp_path):
    reports = [make_report(name="$a_1$"), make_report(name="b", results={"clean": 0.9, "jitter": 0.4})]
    for suffix in ("svg", "pdf", "png"):
        write_reports(tmp_path / f"figure.{suffix}", reports)
    # matplotlib puts each text into a comment.
    words = re.findall(r"<!-- (.*?) -->", (tmp_path / "figure.svg").read_text(encoding="utf-8"))
    assert [word for word in words if word in PointCloudC.corruptions] == [*PointCloudC.corruptions]
    assert words[-2:] == ["$a_1$", "b"]
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()
    pixels = (255 * imread(tmp_path / "figure.png")[..., :3]).round()
    assert all((pixels == colour).all(-1).sum() > 1000 for colour in [(0, 0x72, 0xB2), (0xD5, 0x5E, 0)])
