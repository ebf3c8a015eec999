"""Scans that were padded to size, and the generator's version."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers, sampled_from, tuples

from desenat_integrations import ModelNet40C, PointCloudC, PointDataset, Report, corrupt, evaluate
from desenat_integrations.benchmarks import write_benchmark
from desenat_integrations.evaluation import compare
from desenat_integrations.workflows.reports import report_path
from desenat_kernels.scanner import numba_kernels, reference

WHOLE = torch.rand(3, 1024, 3, generator=torch.Generator().manual_seed(0)) - 0.5
PADDINGS = {
    "in cycles": np.resize(np.arange(200), 1024),
    "by the last point": np.arange(1024).clip(max=199),
    "shuffled": np.random.default_rng(0).permutation(np.resize(np.arange(200), 1024)),
}


def with_one_padded(index=PADDINGS["in cycles"]):
    return torch.stack([WHOLE[0], WHOLE[1, index], WHOLE[2]])


def dataset(points):
    return PointDataset(points, torch.arange(3), list("abc"))


def model(points):
    return points.amax(1)


@given(
    arrays(np.float32, tuples(integers(1, 3), integers(1, 40), sampled_from([3, 4])), elements=integers(0, 2))
)
@pytest.mark.parametrize("engine", [numba_kernels, reference])
def test_first_copies_are_numpys(engine, clouds):
    for cloud, first in zip(clouds, engine.first_copies(torch.from_numpy(clouds)), strict=True):
        assert list(np.flatnonzero(first)) == sorted(np.unique(cloud[:, :3], axis=0, return_index=True)[1])


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("name", "severity", "left"),
    [
        ("pointcloud_c/dropout_global", 1, 150),
        ("pointcloud_c/dropout_global", 5, 50),
        ("modelnet40_c/density", 5, 125),
    ],
)
def test_thinning_takes_its_share_of_the_distinct_points(padding, name, severity, left):
    thinned, usual = (
        corrupt(points, name, severity) for points in (with_one_padded(PADDINGS[padding]), WHOLE)
    )
    assert len(thinned[1].unique(dim=0)) == left
    assert len(torch.cat([thinned[1], WHOLE[1, :200]]).unique(dim=0)) == 200
    assert torch.equal(thinned[::2], usual[::2])


@pytest.mark.parametrize("kind", [PointCloudC, ModelNet40C])
def test_only_sets_of_padded_scans_have_the_new_version(kind):
    one_repeat = with_one_padded(np.arange(1024).clip(max=1022))
    versions = [kind.generate(dataset(points)).generator for points in (WHOLE, one_repeat, with_one_padded())]
    assert versions == [1, 1, 2]


@pytest.mark.slow
def test_reports_and_folders_of_another_version_do_not_mix(tmp_path):
    def as_first_released(path):
        stored = json.loads(path.read_bytes()) | {"version": 1}
        path.write_text(json.dumps({k: v for k, v in stored.items() if k not in ("generator", "definition")}))

    shapes, path = dataset(with_one_padded()), tmp_path / "report.json"
    write_benchmark(shapes, PointCloudC, tmp_path / "sets")
    new = evaluate(model, PointCloudC(tmp_path / "sets"))
    new.save(path)
    assert Report.load(path).conditions == new.conditions
    assert "generated sets (seed 0, version 2)" in str(new.conditions)
    as_first_released(path)
    old = Report.load(path)
    assert old.conditions == replace(new.conditions, generator=1)
    assert report_path("run", old) != report_path("run", new)
    with pytest.raises(ValueError, match=r"differ in generator \(2 and 1\)"):
        compare(new, old)
    as_first_released(tmp_path / "sets" / "generated.json")
    assert PointCloudC(tmp_path / "sets").generator == 1
    with pytest.raises(FileExistsError, match=r"other settings \(generator\)"):
        write_benchmark(shapes, PointCloudC, tmp_path / "sets")
