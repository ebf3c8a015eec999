import re

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import one_hot

from desenat_integrations import PointDataset, Report, ShapeNetC, evaluate
from desenat_integrations.benchmarks import write_benchmark
from desenat_integrations.data.parts import SHAPENET_PARTS
from desenat_integrations.evaluation import compare
from desenat_integrations.report import print_reports, write_reports
from desenat_integrations.tasks import PARTS

CATEGORY_PARTS = [[0, 1, 2], [3, 4], [1, 5]]


def plain_miou(logits, parts, own, protocol):
    """One shape's, from `(P, N)` logits."""
    allowed = own if protocol == "official" else range(len(logits))
    answers = [max(allowed, key=lambda part: column[part]) for column in logits.T.tolist()]
    pairs = [(truth, answer) for truth, answer in zip(parts.tolist(), answers, strict=True) if truth >= 0]
    ious = []
    for part in own if protocol == "official" else {truth for truth, _ in pairs}:
        union = sum(part in pair for pair in pairs)
        ious.append(pairs.count((part, part)) / union if union else 1)
    return sum(ious) / len(ious) if ious else 1


@pytest.mark.parametrize("protocol", ["official", "paconv"])
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=4), st.integers(1, 12), st.data())
@pytest.mark.slow
def test_miou_equals_a_plain_loops(protocol, categories, size, data):
    def rows(values):
        return data.draw(st.lists(values, min_size=size, max_size=size))

    parts = torch.tensor([rows(st.sampled_from([-1, *CATEGORY_PARTS[each]])) for each in categories])
    # Few values, so that there are ties.
    logits = torch.tensor([[rows(st.integers(0, 3)) for _ in range(7)] for _ in categories]).float()
    found = PARTS.given(CATEGORY_PARTS, protocol).outcomes(logits, torch.tensor(categories), parts)
    shapes = zip(logits, parts, categories, strict=True)
    forms = sorted(["official", "paconv"], key=lambda form: form != protocol)
    expected = [[plain_miou(*shape, CATEGORY_PARTS[own], form) for form in forms] for *shape, own in shapes]
    assert found.numpy() == pytest.approx(np.array(expected), abs=1e-6)


@pytest.fixture(scope="module")
def shapes():
    """Each point has its part in a fourth channel too, which corruptions carry along by themselves."""
    generator, labels = torch.Generator().manual_seed(0), torch.tensor([0, 1, 1, 1, 0])
    xyz = torch.rand(5, 64, 3, generator=generator) - 0.5
    xyz[0, 32:] = xyz[0, :32]
    parts = 3 * labels[:, None] + (xyz[..., 1] > 0)
    points = torch.cat([xyz, parts[..., None]], 2)
    return PointDataset(points, labels, ["<mug>", "lamp"], parts=parts, category_parts=CATEGORY_PARTS[:2])


def by_height(points, categories):
    answers = 3 * categories[:, None] + (points[..., 1] > 0.05)
    return (one_hot(answers, 5) + 1.5 * points[..., :1] * torch.arange(5)).mT


@pytest.mark.slow
def test_parts_are_carried_through_every_corruption_and_into_files(shapes, tmp_path):
    sets = ShapeNetC.generate(shapes, seed=2, viewpoint=True)
    write_benchmark(shapes, ShapeNetC, tmp_path, seed=2, num_points=64)
    stored = ShapeNetC(tmp_path)
    assert (len(stored.sets), stored.category_parts) == (36, CATEGORY_PARTS[:2])
    for name in sets.sets:
        points, parts = sets.load_with_parts(*name)
        assert torch.equal(parts[:, :64], points[:, :64, 3].long()), name
        assert parts[:, 64:].eq(-1).all()
        assert (parts.shape[1] > 64) == name[0].startswith("add")
        if name in stored.sets:
            assert all(map(torch.equal, stored.load_with_parts(*name), (points, parts)))


@pytest.mark.slow
def test_any_negative_part_is_written_as_none(shapes, tmp_path):
    parts = shapes.parts.index_fill(1, torch.tensor([3]), -255)
    marked = PointDataset(shapes.points, shapes.labels, shapes.classes, parts=parts)
    write_benchmark(marked, ShapeNetC, tmp_path, num_points=64)
    assert ShapeNetC(tmp_path).load_with_parts("clean", 0)[1][:, 3].eq(-1).all()


@pytest.mark.parametrize("protocol", ["official", "paconv"])
def test_a_report_has_a_plain_loops_figures_after_saving(shapes, tmp_path, protocol):
    sets = ShapeNetC.generate(shapes)
    evaluate(by_height, sets, protocol=protocol, batch_size=2).save(tmp_path / "report.json")
    report, scores = Report.load(tmp_path / "report.json"), []
    for name in sets.sets:
        points, parts = sets.load_with_parts(*name)
        each = zip(by_height(points, sets.labels), parts, sets.labels, strict=True)
        scores.append([plain_miou(*shape, CATEGORY_PARTS[label], protocol) for *shape, label in each])
    clean, corrupted = np.array(scores[0]), np.mean(scores[1:], 0)
    assert (report.clean, report.moa) == pytest.approx((clean.mean(), corrupted.mean()))
    assert report.by_class["lamp"] == pytest.approx(
        {"clean": clean[1:4].mean(), "moa": corrupted[1:4].mean()}
    )
    assert report.class_means["clean"] == pytest.approx((clean[1:4].mean() + clean[[0, 4]].mean()) / 2)
    low, high = report.intervals()["moa"]
    assert low < report.moa < high
    assert any("not scored" in note for note in report.notes)


def test_both_forms_of_miou_are_reported_and_neither_is_called_official(shapes, tmp_path, capsys):
    sets = ShapeNetC.generate(shapes)
    within, over_all = (evaluate(by_height, sets, protocol=each) for each in ("official", "paconv"))
    assert abs(within.clean - over_all.clean) > 0.01
    within.save(tmp_path / "a.json")
    for report, other in [(Report.load(tmp_path / "a.json"), over_all), (over_all, within)]:
        assert report.other_form == pytest.approx({"clean": other.clean, "moa": other.moa})
    print_reports(within)
    printed = capsys.readouterr().out
    assert "mIoU within the category, 5 shapes" in printed
    assert re.search(rf"^mIoU over all parts, clean +{100 * over_all.clean:.1f}", printed, re.M)
    assert "official" not in printed


@pytest.mark.slow
def test_reports_are_compared_and_shown_as_parts(shapes, tmp_path):
    def perfect(points, categories):
        return one_hot(points[..., 3].long(), 5).mT.float()

    sets = ShapeNetC.generate(shapes)
    best, baseline = evaluate(perfect, sets), evaluate(by_height, sets)
    assert (best.moa, compare(best, baseline).mce) == (1, 0)
    truth, answer = best.example_parts["jitter", 5].T
    assert np.array_equal(truth, answer)
    for suffix in ("html", "md", "csv"):
        write_reports(tmp_path / f"out.{suffix}", [best], baseline=baseline)
        text = re.sub(r"base64,\S+", "", (tmp_path / f"out.{suffix}").read_text())
        assert "lamp" in text
        assert "mOA" not in text
        assert "accuracy" not in text.lower()
    page = (tmp_path / "out.html").read_text()
    assert page.count("True and answered parts") == 2
    assert "<mug>" not in page


def test_files_without_a_manifest_are_shapenets_and_every_point_counts(tmp_path):
    points, parts = np.zeros((1, 4, 3), np.float32), np.array([[12, 12, 13, 13]], np.uint8)
    for name in ("clean", "add_global_0"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update(data=points, label=np.array([[4]], np.uint8), pid=parts)
    sets = ShapeNetC(tmp_path, partial=True)
    assert sets.category_parts == [list(own) for own in SHAPENET_PARTS]
    # The first of the chair's four parts everywhere: half right, wrong, and two that are absent.
    assert evaluate(lambda points, _: torch.zeros(len(points), 50, 4), sets).moa == (0.5 + 0 + 1 + 1) / 4
    with h5py.File(tmp_path / "clean.h5", "a") as file:
        del file["pid"]
    with pytest.raises(ValueError, match=r"clean\.h5: it has no 'pid'"):
        ShapeNetC(tmp_path, partial=True)


def test_mistakes_are_named(shapes):
    sets = ShapeNetC.generate(shapes)
    for model, options, message in [
        (lambda *inputs: by_height(*inputs).mT, {}, r"must return \(B, P, N\)"),
        (lambda *inputs: by_height(*inputs)[:, :4], {}, "tells 4 parts apart, but the data has 5"),
        (lambda *inputs: by_height(*inputs) * torch.nan, {}, "NaN for every cloud"),
        (torch.nn.Linear(4, 5), {}, "must take the points and the .* categories"),
        (by_height, {"protocol": "paper"}, "protocol 'paper'"),
        (by_height, {"saliency": True}, "saliency is for classifiers, and this task is parts"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate(model, sets, **options)
    with pytest.raises(ValueError, match="has no parts"):
        ShapeNetC.generate(PointDataset(shapes.points, shapes.labels, shapes.classes))
