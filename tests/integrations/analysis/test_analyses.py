import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from desenat_integrations import PointDataset, corrupt
from desenat_integrations.analysis import (
    analyse,
    analysis_section,
    concentration,
    contribution_curve,
    plot_clouds,
    plot_curves,
    plot_histograms,
    plot_pruning,
    pruning_curve,
    score_histogram,
)

SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 60))


class FarOut(nn.Module):
    """Class 1 is "has a point beyond x = 0.5"."""

    def __init__(self):
        super().__init__()
        self.slope, self.calls = nn.Parameter(torch.tensor([-20.0, 20.0])), 0

    def forward(self, points):
        self.calls += 1
        return (points[..., :1].amax(1) - 0.5) * self.slope


@pytest.fixture
def shapes():
    points = 0.4 * torch.rand(6, 40, 3) - 0.2
    points[:, 7, 0] = 0.9
    return PointDataset(points, torch.ones(6, dtype=torch.long), ["near", "far"])


@pytest.fixture
def analyses(shapes):
    return analyse(FarOut(), shapes, corruptions=["pointcloud_c/dropout_global"], severity=1, regions=8)


@given(shape=SHAPES, bins=st.integers(1, 9), value_range=st.sampled_from([None, (-1.0, 2.0)]))
def test_histograms_are_numpys_with_outliers_in_the_end_bins(shape, bins, value_range):
    scores = torch.randn(shape).mul(4).round().div(2)
    counts, edges = score_histogram(scores, bins, value_range)
    values = scores.double().numpy()
    assert np.array_equal(edges, np.histogram(values, bins, value_range)[1])
    for got, cloud in zip(counts, values, strict=True):
        assert np.array_equal(got, np.histogram(cloud.clip(*edges[[0, -1]].tolist()), edges.numpy())[0])


@given(shape=SHAPES)
def test_the_curve_is_the_mean_at_each_rank(shape):
    scores = torch.randn(shape)
    ranks = zip(*(sorted(cloud, reverse=True) for cloud in scores.tolist()), strict=True)
    assert contribution_curve(scores).tolist() == pytest.approx([sum(r) / len(r) for r in ranks], abs=1e-6)


@given(shape=SHAPES, top=st.floats(0.01, 1))
def test_concentration_runs_from_even_to_one_whatever_the_scale_or_order(shape, top):
    scores = torch.rand(shape) + 0.01
    found = concentration(scores, top)
    assert ((top - 1e-5 <= found) & (found <= 1 + 1e-5)).all()
    torch.testing.assert_close(concentration(7 * scores.flip(1), top), found)
    torch.testing.assert_close(concentration(torch.ones(shape), top), torch.full_like(found, top))


def test_concentration_counts_only_positive_scores():
    scores = torch.tensor([[6.0, 2, -9, *[0] * 7], [-1.0] * 10])
    torch.testing.assert_close(concentration(scores), torch.tensor([0.75, torch.nan]), equal_nan=True)


def test_pruning_drops_the_highest_scores_first(shapes):
    scores = torch.arange(40.0).repeat(6, 1)
    scores[:3, 7] = 30.5
    assert pruning_curve(FarOut(), shapes.points, shapes.labels[:, None], scores) == [1, 1, 1, 0.5, 0.5, 0.5]


def test_an_analysis_finds_the_one_point_that_matters(shapes, analyses):
    clean, corrupted = analyses
    assert (clean.condition, corrupted.condition) == ("clean", "pointcloud_c/dropout_global 1")
    assert (clean.scores[:, 7] == clean.scores.amax(1)).all()
    assert clean.pruned[0] == 1
    assert clean.pruned[-1] == 0 < clean.pruned_at_random[-1]
    points = corrupt(shapes.points, "pointcloud_c/dropout_global", 1, num_points=40)
    assert torch.equal(corrupted.shapes.points, points)
    torch.testing.assert_close(corrupted.scores.sum(1), FarOut()(points).softmax(1)[:, 1] - 0.5)


def test_a_cache_spares_the_scoring_and_keeps_models_apart(shapes, tmp_path):
    model, options = FarOut(), {"corruptions": [], "regions": 16, "cache": tmp_path}
    (first,) = analyse(model, shapes, **options)
    fresh, model.calls = model.calls, 0
    assert torch.equal(analyse(model, shapes, **options)[0].scores, first.scores)
    assert model.calls < fresh - 15
    model.slope.data *= -1
    torch.testing.assert_close(analyse(model, shapes, **options)[0].scores, -first.scores)


@pytest.mark.slow
def test_the_figures_and_the_table_show_the_analyses(analyses):
    both = analyses + [replace(one, name=r"_$\other$", scores=2 * one.scores) for one in analyses]
    scores = both[3].scores * both[3].scores.shape[1]
    assert np.allclose(plot_curves(both).axes[1].lines[1].get_ydata(), contribution_curve(scores))
    assert np.allclose(plot_pruning(both).axes[1].lines[2].get_ydata(), 100 * np.array(both[3].pruned))
    assert plot_histograms(both).axes[1].patches[1].get_data().values.sum() == pytest.approx(100)
    assert np.allclose(np.sort(plot_clouds(both, 2).axes[3].collections[0].get_array()), scores[2].sort()[0])
    section = analysis_section(both)
    share = f"{100 * concentration(both[0].scores).mean():.1f}"
    assert section.tables[0].rows[0][:4] == ["model, clean", "6", share, "100.0"]
    assert [text.get_text() for text in section.figures[2].legends[0].get_texts()] == ["model", r"_$\other$"]
    for figure in section.figures:
        figure.savefig(io.BytesIO(), dpi=20)


def test_bad_input_is_named(shapes, analyses):
    scores = analyses[0].scores
    for call, message in [
        (lambda: concentration(scores[0]), r"\(S, N\)"),
        (lambda: concentration(scores, top=10), "top must be a share"),
        (lambda: contribution_curve(scores * torch.nan), "finite"),
        (lambda: score_histogram(scores, 0), "bins"),
        (lambda: pruning_curve(FarOut(), shapes.points, shapes.labels[:2], scores), "labels"),
        (lambda: pruning_curve(FarOut(), shapes.points, shapes.labels, scores, [10]), "dropped"),
        (lambda: analyse(FarOut(), shapes, corruptions="viewpoint"), "list of names"),
        (lambda: analyse(FarOut(), shapes, corruptions=["jitter"]), "pointcloud_c/jitter"),
        (lambda: plot_curves(analyses * 2), "own name"),
        (lambda: plot_histograms([]), "no analyses"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
