"""What evaluation adds to the model's own time, and how it grows with the shapes."""

import pytest
import torch

from desenat_integrations import PointCloudC, create_model, evaluate
from desenat_integrations.corruptions import write_benchmark
from desenat_integrations.data.synthetic import synthetic_shapes

FEW, MANY = 32, 320


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp("sets") for count in (FEW, MANY)}
    for count, folder in folders.items():
        write_benchmark(synthetic_shapes(count), "pointcloud_c", folder)
    return folders


@pytest.fixture(scope="module")
def model():
    model = create_model("pointnet2_tiny").eval()
    # Compiles the grouping loops.
    model(torch.rand(2, 1024, 3))
    return model


@pytest.mark.parametrize("variant", ["ours", "model alone"])
@pytest.mark.parametrize("count", [FEW, MANY])
def test_evaluate_from_files(timed, folders, model, count, variant):
    """Ours checks the folder, reads each set and makes the report; the other has its batches ready."""
    case = f"evaluate pointnet2_tiny on PointCloud-C files, {count} shapes"
    rounds = 3 if count == FEW else 1
    if variant == "ours":
        timed(
            lambda: evaluate(model, PointCloudC(folders[count])).moa,
            case=case,
            variant=variant,
            rounds=rounds,
        )
        return
    sets = PointCloudC(folders[count])
    batches = [batch for name in sets.sets for batch in sets.load(*name).split(32)]
    timed(
        torch.no_grad()(lambda: [model(batch) for batch in batches]),
        case=case,
        variant=variant,
        rounds=rounds,
    )
