"""From a name to a network."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

from torch import nn

from desenat_integrations._support.names import check_name, import_object
from desenat_integrations.models.apes import apes_global, apes_local
from desenat_integrations.models.dgcnn import DGCNN, DGCNNParts
from desenat_integrations.models.edgemax import EdgeMax, EdgeMaxM, EdgeMaxParts
from desenat_integrations.models.pointmeta import PointMetaS
from desenat_integrations.models.pointnet import PointNet
from desenat_integrations.models.pointnet2 import PointNet2Parts, pointnet2_msg, pointnet2_ssg, pointnet2_tiny
from desenat_kernels.checks import check_count

MODELS: dict[str, Callable[..., nn.Module]] = {
    "edgemax_s": EdgeMax,
    "edgemax_m": EdgeMaxM,
    "pointnet2_tiny": pointnet2_tiny,
    "pointnet2_ssg": pointnet2_ssg,
    "pointnet2_msg": pointnet2_msg,
    "pointnet": PointNet,
    "pointmeta_s": PointMetaS,
    "dgcnn": DGCNN,
    "apes_global": apes_global,
    "apes_local": apes_local,
}
PART_MODELS: dict[str, Callable[..., nn.Module]] = {
    "edgemax_s": EdgeMaxParts,
    "pointnet2_ssg": PointNet2Parts,
    "dgcnn": DGCNNParts,
}


def create_model(
    name: str,
    num_classes: int = 40,
    *,
    in_channels: int = 3,
    num_categories: int | None = None,
    **options: Any,
) -> nn.Module:
    """Build an untrained classifier that maps `(B, N, in_channels)` points to `(B, num_classes)` logits.

    Args:
        name: a key of `MODELS`, or `"package.module:factory"`, which is also looked for in the current
            directory. The factory gets `num_classes`, `options` and, if it takes it, `in_channels`.
        in_channels: 3 for xyz, plus any further channels.
        num_categories: build a part model instead, which maps points and `(B,)` categories to
            `(B, num_classes, N)` logits. `name` is then a key of `PART_MODELS`, or a factory, which gets
            this argument if it takes it.
        options: every built-in backbone takes `order_independent=True`, which makes its logits the same for
            any order of the points, and adds no weight; `edgemax_s` and `edgemax_m` are so already, and take
            `upright=True`, which adds `upright_log_odds(points)`. `pointnet` also takes
            `input_transform=True` and `feature_transform=True`, and APES `linear_pools=True`.

    >>> import torch
    >>> create_model("pointnet2_tiny", num_classes=10)(torch.rand(2, 256, 3)).shape
    torch.Size([2, 10])
    """
    check_count("num_classes", num_classes)
    check_count("in_channels", in_channels)
    if in_channels < 3:
        raise ValueError(f"in_channels counts xyz, so it must be at least 3, got {in_channels}")
    if num_categories is not None:
        check_count("num_categories", num_categories)
    if isinstance(name, str) and ":" in name:
        factory = _import_factory(name)
    elif num_categories is None:
        check_name("model", name, MODELS)
        factory = MODELS[name]
    else:
        check_name("part model", name, PART_MODELS)
        factory = PART_MODELS[name]
    arguments = {"num_classes": num_classes, **options}
    accepted = signature(factory)
    if "in_channels" in accepted.parameters:
        arguments["in_channels"] = in_channels
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in accepted.parameters.values())
    if num_categories is not None and (takes_any or "num_categories" in accepted.parameters):
        arguments["num_categories"] = num_categories
    try:
        accepted.bind(**arguments)
    except TypeError as error:
        names = [
            key for key, value in accepted.parameters.items() if value.kind is not Parameter.VAR_POSITIONAL
        ]
        raise ValueError(
            f"cannot build model {name!r}: {error}. It takes: {', '.join(names) or 'nothing'}"
        ) from error
    model = factory(**arguments)
    if not isinstance(model, nn.Module):
        raise ValueError(f"{name} must return an nn.Module, got {type(model).__name__}")
    return model


def _import_factory(name: str) -> Callable[..., nn.Module]:
    factory = import_object("model", name)
    if isinstance(factory, nn.Module) or not callable(factory):
        raise ValueError(
            f"{name} must be a class or function that builds a model, got {type(factory).__name__}"
        )
    return factory
