"""What evaluation adds to the model's own time, and how it grows with the shapes."""

import pytest
import torch

from desenat_integrations import PointCloudC, create_model, evaluate
from desenat_integrations.benchmarks import write_benchmark
from desenat_integrations.data.synthetic import synthetic_shapes

FEW, MANY = 32, 320


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp("sets") for count in (FEW, MANY)}
    for count, folder in folders.items():
        write_benchmark(synthetic_shapes(count), PointCloudC, folder)
    return folders


@pytest.fixture(scope="module")
def model():
    model = create_model("pointnet2_tiny").eval()
    # Compiles the grouping loops.
    model(torch.rand(2, 1024, 3))
    return model


@pytest.mark.parametrize(("count", "rounds"), [(FEW, 7), (MANY, 2)])
def test_evaluate_from_files(timed_in_turn, folders, model, count, rounds):
    """Ours checks the folder, reads each set and makes the report; the other has its batches ready."""
    sets = PointCloudC(folders[count])
    batches = [batch for name in sets.sets for batch in sets.load(*name).split(32)]
    variants = {
        "ours": lambda: evaluate(model, PointCloudC(folders[count])).moa,
        "model alone": torch.no_grad()(lambda: [model(batch) for batch in batches]),
    }
    case = f"evaluate pointnet2_tiny on PointCloud-C files, {count} shapes"
    timed_in_turn(variants, case=case, rounds=rounds)
