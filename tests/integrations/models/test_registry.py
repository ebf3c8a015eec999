import sys

import pytest

from desenat_integrations import create_model

NETWORKS = """
from torch import nn

def plain(num_classes, width=2):
    return nn.Linear(width, num_classes)

def with_channels(num_classes, in_channels):
    return nn.Linear(in_channels, num_classes)

def nothing(num_classes):
    return None

built = plain(1)
"""


@pytest.fixture(autouse=True)
def _own_networks(tmp_path, monkeypatch):
    (tmp_path / "own_networks.py").write_text(NETWORKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    sys.modules.pop("own_networks", None)


def test_a_factory_in_the_current_directory_gets_the_arguments_that_it_takes():
    assert create_model("own_networks:plain", 5, in_channels=6, width=9).weight.shape == (5, 9)
    assert create_model("own_networks:with_channels", 5, in_channels=6).weight.shape == (5, 6)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("pointnet2_sgg", {}, ValueError, "Did you mean 'pointnet2_ssg'"),
        ("dgcnn", {"depth": 3}, ValueError, "'depth'.*It takes: num_classes, in_channels, order_independent"),
        ("dgcnn", {"num_classes": 0}, ValueError, "num_classes must be"),
        ("dgcnn", {"in_channels": 2}, ValueError, "at least 3"),
        ("dgcnn", {"order_independent": "no"}, ValueError, "order_independent must be"),
        ("pointnet", {"input_transform": "no"}, ValueError, "input_transform must be"),
        ("pointnet", {"feature_transform": "no"}, ValueError, "feature_transform must be"),
        ("absent_networks:plain", {}, ImportError, "No module named 'absent_networks'"),
        ("own_networks:absent", {}, ImportError, "no attribute 'absent'"),
        ("own_networks:built", {}, ValueError, "class or function"),
        ("own_networks:nothing", {}, ValueError, "must return an nn.Module"),
    ],
)
def test_mistakes_are_named(name, options, error, message):
    with pytest.raises(error, match=message):
        create_model(name, **options)
