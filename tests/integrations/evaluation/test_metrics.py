import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from desenat_integrations import ModelNet40C, PointCloudC, evaluate
from desenat_integrations.evaluation import compare, metrics

POINTCLOUD_C = ["scale", "jitter", "rotate", "dropout_global", "dropout_local", "add_global", "add_local"]
GROUPS = {
    "transformation": ["rotation", "shear", "distortion", "distortion_rbf", "distortion_rbf_inv"],
    "noise": ["uniform", "upsampling", "gaussian", "impulse", "background"],
    "density": ["occlusion", "lidar", "density_inc", "density", "cutout"],
}
MODELNET40_C = [name for names in GROUPS.values() for name in names]


def numbers(text):
    return [float(word) for word in text.split()]


@pytest.mark.parametrize(
    ("clean", "oa", "ce", "rce"),
    [
        pytest.param(0.926, ".906 .684 .785 .752 .793 .705 .725 .764", "1 " * 8, "1 " * 8, id="DGCNN"),
        pytest.param(
            0.930,
            ".918 .628 .698 .841 .627 .819 .727 .751",
            ".872 1.177 1.405 .641 1.802 .614 .993 1.072",
            ".600 1.248 1.645 .511 2.278 .502 1.010 1.113",
            id="PointNet++",
        ),
        pytest.param(
            0.934,
            ".922 .735 .789 .803 .815 .743 .715 .789",
            ".830 .839 .981 .794 .894 .871 1.036 .892",
            ".600 .822 1.028 .753 .895 .864 1.090 .865",
            id="GDANet",
        ),
    ],
)
def test_published_pointcloud_c_rows(make_folder, scripted, clean, oa, ce, rce):
    accuracy = dict(zip(POINTCLOUD_C, numbers(oa), strict=False), clean=clean)
    folder = make_folder("pointcloud_c", accuracy, shapes=1000)
    report = evaluate(scripted, PointCloudC(folder), batch_size=1000)
    assert list(report.official) == [*POINTCLOUD_C, "mean"]
    assert list(report.official.values()) == list(zip(numbers(oa), numbers(ce), numbers(rce), strict=True))
    assert (report.clean, report.mce, report.rmce) == (clean, numbers(ce)[-1], numbers(rce)[-1])
    assert round(report.moa, 3) == numbers(oa)[-1]
    low, high = report.intervals()["mce"]
    assert low < report.mce < high


def test_accuracies_are_rounded_before_the_ratios():
    # Unrounded, these would be 0.868 and 0.560.
    assert metrics.official_score(PointCloudC.baseline, "scale", [0.9184] * 5, 0.9296) == (0.918, 0.872, 0.6)


@pytest.mark.parametrize(
    ("which", "names", "standard", "robust", "ce", "means"),
    [
        (
            "pointcloud_c",
            POINTCLOUD_C,
            "81.03 75.84 75.16 71.54 54.92 91.37 90.58",
            "88.31 90.69 78.60 89.53 71.06 92.07 91.91",
            ".616 .385 .862 .368 .642 .919 .859",
            (77.21, 86.02, 0.664),
        ),
        (
            "modelnet40_c",
            MODELNET40_C,
            "80.09 84.90 86.54 86.43 87.51 87.67 90.67 85.61 72.60 77.95 41.01 31.78 71.59 80.58 83.74",
            "84.98 91.62 89.13 90.05 90.45 91.64 91.92 91.57 90.92 88.53 52.36 54.12 89.20 90.40 90.21",
            ".755 .555 .808 .733 .765 .677 .866 .586 .331 .520 .808 .673 .380 .494 .602",
            (76.58, 85.14, 0.637),
        ),
    ],
)
def test_the_papers_tables(make_report, which, names, standard, robust, ce, means):
    baseline, report = (
        make_report(which, dict(zip(names, np.array(numbers(row)) / 100, strict=True)), shapes=10_000)
        for row in (standard, robust)
    )
    comparison = compare(report, baseline, resamples=10)
    assert [comparison.ce[name] for name in names] == pytest.approx(numbers(ce), abs=0.0015)
    assert (round(100 * baseline.moa, 2), round(100 * report.moa, 2), round(comparison.mce, 3)) == means
    assert [100 * baseline.er, 100 * report.er] == pytest.approx([100 - means[0], 100 - means[1]], abs=0.005)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_error_rates_by_group_equal_scikit_learns(make_report):
    sklearn = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3], 200, p=[0.8, 0.15, 0.05])
    results = {
        name: np.where(rng.random(200) < 0.6, labels, rng.integers(4, size=200)) for name in MODELNET40_C
    }
    report = make_report("modelnet40_c", results, labels=labels)
    rates = {**report.groups, "all": {"er": report.er, "mer": report.mer}}
    for group, names in {**GROUPS, "all": MODELNET40_C}.items():
        for key, score in (("er", sklearn.accuracy_score), ("mer", sklearn.balanced_accuracy_score)):
            assert rates[group][key] == pytest.approx(1 - np.mean([score(labels, results[n]) for n in names]))


def test_no_official_mce_without_a_baseline(make_folder, make_report, scripted):
    assert evaluate(scripted, ModelNet40C(make_folder("modelnet40_c"))).mce is None
    assert make_report(conditions={"origin": "generated"}).mce is None
    assert make_report(conditions={"origin": "official", "protocol": "paper"}).mce is None
    assert make_report(conditions={"origin": "official"}).mce is not None


def test_intervals_are_over_shapes_not_predictions(make_report):
    # Every set has the same shapes right, so 35 sets know no more than one.
    report = make_report(shapes=400)
    intervals = report.intervals(level=0.9)
    assert intervals["moa"] == pytest.approx(tuple(stats.binomtest(320, 400).proportion_ci(0.9)))
    assert report.intervals(level=0.9) == intervals


@pytest.mark.parametrize("right", [0, 1, 87, 90])
def test_right_or_wrong_answers_get_the_exact_binomial_interval(make_report, right):
    results = dict.fromkeys(["clean", *POINTCLOUD_C], right / 90)
    intervals = make_report(results=results, shapes=90).intervals()
    for name, count in (("clean", right), ("jitter", right), ("moa", right), ("er", 90 - right)):
        assert intervals[name] == pytest.approx(tuple(stats.binomtest(count, 90).proportion_ci()))
    assert (intervals["clean"][1] < 0.9995) == (right < 90)


def test_on_many_shapes_an_interval_is_as_narrow_as_students():
    scores = np.random.default_rng(0).beta(5, 1, 3000)
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert metrics.mean_interval(scores) == pytest.approx(tuple(expected), abs=0.001)


def covers(hits):
    """At least 95 %, as far as so many trials can tell."""
    return stats.binomtest(sum(hits), len(hits), 0.95, alternative="less").pvalue > 0.01


@pytest.mark.parametrize("shapes", [10, 40])
@pytest.mark.parametrize(
    ("values", "chances"),
    [
        pytest.param([0, 0.9, 0.95, 1], [0.04, 0.2, 0.26, 0.5], id="rare failures"),
        pytest.param([0, 0.2, 0.6, 1], [0.3, 0.2, 0.2, 0.3], id="spread out"),
        pytest.param([-1, 0, 1], [0.01, 0.93, 0.06], id="paired answers"),
        pytest.param([-1, -0.03, 0.03, 0.06], [0.04, 0.16, 0.4, 0.4], id="paired means"),
    ],
)
def test_intervals_hold_their_coverage_on_small_test_sets(values, chances, shapes):
    samples = np.random.default_rng(0).choice(values, (300, shapes), p=chances)
    ends = [metrics.mean_interval(sample, (-(min(values) < 0), 1), resamples=500) for sample in samples]
    assert covers([low <= np.dot(values, chances) <= high for low, high in ends])


@pytest.mark.slow
def test_the_interval_of_the_papers_mce_holds_its_coverage():
    rng, rates = np.random.default_rng(0), np.array([[0.02, 0.1], [0.1, 0.2]])
    samples = rng.random((300, 2, 2, 30)) < rates[..., None]
    ends = [metrics.mce_interval(*sample, 0.95, 200, 0) for sample in samples if sample[1].any(1).all()]
    assert covers([low <= (rates[0] / rates[1]).mean() <= high for low, high in ends])


def test_a_class_without_test_shapes_is_named(make_report):
    assert not any("no test shape" in note for note in make_report(classes=tuple("abc")).notes)
    assert "2 classes have no test shapes: d, e." in make_report(classes=tuple("abcde")).notes


def test_compared_intervals_are_paired(make_report):
    baseline, report = (
        make_report(results=dict.fromkeys(POINTCLOUD_C, oa), shapes=500) for oa in (0.5, 0.52)
    )
    assert report.intervals()["moa"][0] < baseline.moa
    comparison = compare(report, baseline)
    assert comparison.gain["moa"] == pytest.approx(0.02)
    # Ten shapes differ, all one way.
    assert comparison.intervals["moa"] == pytest.approx(
        tuple(stats.binomtest(10, 500).proportion_ci()), abs=0.003
    )
    # No clean shape differs, which does not show that none could.
    could = stats.binomtest(0, 500).proportion_ci().high
    assert comparison.intervals["clean"] == pytest.approx((-could, could))
    assert comparison.intervals["mce"][1] < 1


def test_a_perfect_baseline_gives_no_ce(make_report):
    comparison = compare(make_report(), make_report(results={"jitter": 1.0}))
    assert (comparison.ce["jitter"], comparison.ce["scale"], comparison.mce) == (None, 1, None)
    assert "mce" not in comparison.intervals


@pytest.mark.parametrize("change", [{"seed": 8}, {"protocol": "paper"}, {"fingerprint": "1" * 64}])
def test_reports_of_other_tests_are_not_compared(make_report, change):
    with pytest.raises(ValueError, match=f"differ in {next(iter(change))}"):
        compare(make_report(), make_report(conditions=change))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=30))
def test_confusions_equal_a_literal_count(make_report, pairs):
    labels, predicted = np.array(pairs).T
    report = make_report(results=dict.fromkeys(POINTCLOUD_C, predicted), labels=labels, classes=("a", "b"))
    names = ["a", "b", "class 2"]
    expected = {(names[a], names[b]): pairs.count((a, b)) / sum(labels == a) for a, b in pairs if a != b}
    found = report.confusions()
    assert {(actual, taken): share for actual, taken, share in found} == pytest.approx(expected)
    assert [row.share for row in found] == sorted((row.share for row in found), reverse=True)
