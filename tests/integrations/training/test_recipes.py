"""Settings from presets, files and flags."""

import json
from inspect import signature
from pathlib import Path

import pytest
import torch

from desenat_integrations.cli.train import train as train_command
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs import Settings
from desenat_integrations.runs.shapes import take_subset
from desenat_integrations.training.methods import METHODS
from desenat_integrations.training.recipes import baseline_settings, read_toml, resolve_settings

DATA = {"data": "shapes", "method": "desenat_sd"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epoch": 3}, "unknown setting 'epoch'. Did you mean 'epochs'"),
        ({"method": "desenat-sd"}, "Did you mean 'desenat_sd'"),
        ({"preset": "papre"}, "Did you mean 'paper'"),
        ({"options": {"alhpa": 1}}, "Did you mean 'alpha'"),
        ({"options": {"scores": "random"}}, "Did you mean 'random_regions'"),
        ({"method": "standard", "options": {"alpha": 1}}, "takes no options"),
        ({"method": "desenat", "options": {"alpha": 1}}, "unknown desenat option 'alpha'"),
        ({"method": "desenat_online", "options": {"scores": "shapley"}}, "unknown desenat_online option"),
        ({"options": {"scores": "random_regions", "permutations": 4}}, "'permutations' has no effect"),
        ({"options": {"drop": "random", "regions": 4}}, "'regions' has no effect"),
        ({"options": {"detach_clean": "false"}}, "detach_clean must be bool"),
        ({"options": {"alpha": True}}, "alpha must be float"),
        ({"options": 3}, "options must be dict"),
        ({"epochs": "10"}, "epochs must be int"),
        ({"epochs": True}, "epochs must be int"),
        ({"epochs": 0}, "at least 1"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"seed": -1}, "at least 0"),
        ({"split": "test"}, "unknown split"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(given, message):
    with pytest.raises(ValueError, match=message):
        resolve_settings(DATA, given)


def test_later_layers_override_earlier_ones_and_the_preset():
    file = {"preset": "paper", "lr": 0.1, "epochs": 7, "options": {"alpha": 0.5, "keep": 0.9}}
    settings = resolve_settings(DATA, file, {"lr": 0.2, "options": {"alpha": 0}})
    assert (settings.lr, settings.epochs, settings.label_smoothing) == (0.2, 7, 0.2)
    assert (settings.options["alpha"], settings.options["keep"]) == (0, 0.9)
    assert baseline_settings(settings).epochs == 7


def test_the_papers_preset_trains_desenat_longer_than_its_baseline():
    robust, standard = (
        resolve_settings(DATA, {"preset": "paper", "method": name}) for name in ("desenat_sd", "standard")
    )
    assert (robust.epochs, standard.epochs) == (600, 250)
    assert baseline_settings(robust) == standard


@pytest.mark.parametrize("method", sorted(METHODS))
def test_stored_settings_read_back_the_same(method):
    settings = resolve_settings(DATA, {"method": method, "task": "parts" if "iou" in method else "classes"})
    assert resolve_settings(settings.stored()) == settings


def test_a_default_that_is_spelled_out_is_the_same_run():
    spelled = resolve_settings(DATA, {"clip": 0, "options": {"alpha": 1, "keep": [0.5, 1]}})
    assert json.dumps(spelled.stored()) == json.dumps(resolve_settings(DATA).stored())


def test_toml_as_editors_save_it():
    path = Path("run.toml")
    path.write_bytes(b"\xef\xbb\xbfepochs = 3\r\n")
    assert read_toml(path) == {"epochs": 3}
    path.write_bytes("epochs = 3".encode("utf-16"))
    with pytest.raises(ValueError, match=r"run\.toml is not valid TOML in UTF-8"):
        read_toml(path)


def test_every_setting_has_a_flag():
    names = {field.name.replace("options", "option") for field in Settings.declared()}
    # Training finds the channels' names, and which formats are read by their convention.
    assert names - {"names", "conventions"} <= set(signature(train_command).parameters)


def test_a_subset_keeps_the_classes_in_proportion():
    assert torch.bincount(take_subset(synthetic_shapes(100, num_points=8), 20).labels).tolist() == [2] * 10
