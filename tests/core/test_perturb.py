import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from desenat_aug import SpatialPerturb
from desenat_aug.functional import rotation_matrix, spatial_perturb


def matrices(**settings):
    """Moving the identity's rows shows k."""
    return SpatialPerturb(noise=0, **settings)(torch.eye(3).expand(4000, 3, 3))


@pytest.mark.parametrize("shear", [(0, 0.25), (0.2, 0.3), (0.1, 0.1)])
def test_shear_has_the_papers_form(shear):
    k = matrices(shear=shear).flatten(1)
    assert (k[:, [0, 4, 8]] == 1).all()
    assert (k[:, [1, 3]] == 0).all()
    free = k[:, [2, 5, 6, 7]]
    quantiles = free.abs().quantile(torch.linspace(0, 1, 5))
    assert_close(quantiles, torch.linspace(*shear, 5), atol=0.005, rtol=0)
    assert free.sign().mean(0).abs().max() < 0.06
    assert (free.T.corrcoef() - torch.eye(4)).abs().max() < 0.06


def test_scale_and_rotation():
    k = matrices(shear=0, scale=(0.5, 2))
    factors = k.diagonal(dim1=1, dim2=2)
    assert torch.equal(k, factors.diag_embed())
    assert [factors.min().item(), factors.max().item()] == pytest.approx([0.5, 2], abs=0.01)
    angles = Rotation.from_matrix(matrices(shear=0, rotate=20).numpy()).as_euler("XYZ", degrees=True)
    assert abs(angles).max(0) == pytest.approx([20] * 3, abs=0.1)


def test_rotation_matrix_equals_scipy():
    angles = torch.randn(5, 3, dtype=torch.float64)
    assert_close(
        rotation_matrix(angles), torch.tensor(Rotation.from_euler("XYZ", angles.numpy()).as_matrix())
    )


def test_noise_of_the_presets():
    origin = torch.zeros(400, 1000, 3)
    levels = SpatialPerturb.preset("paper")(origin).std((1, 2))
    assert_close(levels.quantile(torch.linspace(0, 1, 4)), torch.linspace(0, 0.03, 4), atol=0.003, rtol=0)
    noise = SpatialPerturb.preset("algorithm1")(origin)
    assert_close(noise.abs().amax((1, 2)), torch.full((400,), 0.05), atol=3e-4, rtol=0)
    assert noise.std().item() == pytest.approx(0.05 / 3**0.5, rel=0.01)


def test_normals_follow_the_inverse_transpose(device):
    points, matrix = torch.randn(8, 10, 8, device=device), torch.randn(8, 3, 3, device=device)
    moved = spatial_perturb(points, matrix, normals=slice(4, 7))
    expected = torch.nn.functional.normalize(points[..., 4:7].double() @ matrix.double().inverse().mT, dim=2)
    assert_close(moved[..., 4:7], expected.float())
    assert_close(moved[..., :3], points[..., :3] @ matrix)
    assert torch.equal(moved[..., [3, 7]], points[..., [3, 7]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_layout_dtype_autocast_and_generator(device, dtype):
    points = torch.randn(2, 70, 5, device=device).to(dtype)
    before = points.clone()
    last = SpatialPerturb(rotate=9)(points, generator=torch.Generator(device).manual_seed(1))
    with torch.autocast(device.type, dtype=torch.bfloat16):
        perturb = SpatialPerturb(rotate=9, channels_first=True)
        first = perturb(points.mT, generator=torch.Generator(device).manual_seed(1))
    assert last.dtype == dtype
    assert_close(first.mT, last)
    assert not torch.equal(last, points)
    assert torch.equal(points, before)


def test_three_points_follow_the_declared_layout():
    points, matrix = torch.randn(2, 2, 3, 3)
    assert_close(spatial_perturb(points, matrix), points @ matrix)
    assert_close(spatial_perturb(points, matrix, channels_first=True), matrix.mT @ points)


def test_gradcheck():
    inputs = [
        torch.randn(2, *shape, dtype=torch.float64, requires_grad=True) for shape in [(4, 6), (3, 3), (4, 3)]
    ]
    assert torch.autograd.gradcheck(lambda *x: spatial_perturb(*x, normals=slice(3, 6)), inputs)


def test_eval_mode_returns_the_input():
    points = torch.randn(1, 5, 3)
    assert SpatialPerturb().eval()(points) is points


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpatialPerturb(shear=(-0.1, 0.1)), "shear must be a number in"),
        (lambda: SpatialPerturb(noise=(0.1, 0.2, 0.3)), "noise must be a number or a pair"),
        (lambda: SpatialPerturb(scale=(0, 1)), "scale"),
        (lambda: SpatialPerturb(rotate=-5), "rotate"),
        (lambda: SpatialPerturb(distribution="normal"), "distribution"),
        (lambda: SpatialPerturb(normals=slice(0, 3)), "three channels after xyz"),
        (lambda: SpatialPerturb.preset("strong"), "'paper', 'algorithm1'"),
        (lambda: SpatialPerturb(normals=slice(3, 6))(torch.zeros(1, 9, 4)), "but points have 4"),
        (lambda: SpatialPerturb()(torch.zeros(2, 3, 1024)), "channels_first=True"),
        (lambda: SpatialPerturb(channels_first=True)(torch.zeros(2, 1024, 3)), "channels_first=False"),
        (lambda: spatial_perturb(torch.zeros(2, 5, 3), torch.eye(3)), r"matrix must be \(2, 3, 3\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
