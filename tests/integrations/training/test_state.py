"""Users' models and torch's settings, through training, an interruption and loading."""

from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from desenat_integrations import PointCloudC, evaluate
from desenat_integrations.runs import load_model
from desenat_integrations.training import train
from desenat_integrations.training.tf32 import tf32_allowed


@pytest.mark.parametrize("name", ["Extra", "ExtraTensor", "Unusual", "Lazy"])
@pytest.mark.slow
def test_whatever_a_state_dict_holds_survives(tiny, interrupted, at_pass, name):
    settings, live = tiny(model=f"stateful_nets:{name}"), []
    interrupted(settings, "run")
    continued = train(settings, "run", cpu=True)
    at_pass(5, live.append)
    train(settings, "unbroken", cpu=True)
    points = torch.rand(4, 64, 3)
    assert_close(load_model(continued)(points), live[0].eval()(points), rtol=0, atol=0)


@pytest.mark.slow
def test_a_layer_whose_train_does_work_learns_through_validation_and_evaluation(tiny, at_pass):
    seen = []
    # The first pass after a validation.
    at_pass(5, lambda model: seen.append((model.head[2].merged, model.head[2].update.detach().clone())))
    run = train(tiny(model="stateful_nets:with_lora", split="fit"), "run", cpu=True)
    model = load_model(run).train()
    ((merged, update),), layer = seen, model.head[2]
    assert not merged
    assert not layer.update.equal(update)
    weight = layer.weight.clone()
    evaluate(model, PointCloudC.generate(run.load_data("val")))
    assert not layer.merged
    assert_close(layer.weight, weight)


def test_a_state_that_cannot_be_stored_is_refused_before_training(tiny):
    with pytest.raises(ValueError, match="of type object in _extra_state"):
        train(tiny(model="stateful_nets:Unstorable"), "run", cpu=True)
    assert not Path("run").exists()


@pytest.mark.parametrize("method", ["standard", "desenat_online"])
def test_a_batchnorm_that_the_factory_froze_stays_frozen(tiny, method):
    settings = tiny(model="stateful_nets:frozen_norm", method=method, split="fit", epochs=2)
    model = load_model(train(settings, "run", cpu=True))
    assert model.passes > 0
    assert model.head[0].num_batches_tracked == 0
    assert model.head[0].running_var.equal(torch.ones(16))


def test_a_model_that_comes_in_eval_mode_trains_whole(tiny):
    model = load_model(train(tiny(model="stateful_nets:all_in_eval"), "run", cpu=True))
    assert model.head[0].num_batches_tracked > 0


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
@pytest.mark.parametrize("where", ["matmul", "conv", "everywhere"])
def test_tf32_is_set_and_restored_beside_a_callers_fp32_precision(request, where, precision, allowed):
    """These switches exist without a GPU, so only the device is pretended."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    switches = {"everywhere": torch.backends, "matmul": matmul, "conv": cudnn.conv, "rnn": cudnn.rnn}
    for switch in reversed(switches.values()):
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    switches[where].fp32_precision = precision
    before = [switch.fp32_precision for switch in switches.values()]
    with tf32_allowed(allowed, torch.device("cuda")):
        assert matmul.allow_tf32 == cudnn.allow_tf32 == allowed
        assert (matmul.fp32_precision == "tf32") == (cudnn.conv.fp32_precision == "tf32") == allowed
    assert [switch.fp32_precision for switch in switches.values()] == before
