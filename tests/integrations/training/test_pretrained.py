import pytest
import torch
from safetensors.torch import load_file

from bench import pretrained_tables
from bench.pretrained import on_sample
from desenat_integrations.runs import open_run
from desenat_integrations.runs.pretrained_models import FOLDER, pretrained_names

NAMES = ["modelnet40-open", "modelnet40-strict", "shapenetpart-open"]


def test_each_model_is_small_has_a_card_and_is_named_for_its_track():
    assert pretrained_names() == list(pretrained_tables.read()) == NAMES
    for name in NAMES:
        weights = FOLDER / name / "weights.safetensors"
        assert weights.stat().st_size + weights.with_name("seen.safetensors").stat().st_size < 2_000_000
        assert {each.dtype for each in load_file(weights).values() if each.is_floating_point()} == {
            torch.half
        }
        assert open_run(f"pretrained:{name}").track == name.partition("-")[2]
        assert f"--out {name}" in (FOLDER / name / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", NAMES)
def test_the_weights_give_the_figures_of_their_card(name, real_data):
    found = on_sample(name, real_data / name.partition("-")[0])
    recorded = pretrained_tables.read()[name]["sample"]
    # Another processor's rounding may turn a close answer: one of the sample's is 1.25 points.
    assert found["clean"] == pytest.approx(recorded["clean"], abs=0.013)
    assert found["moa"] == pytest.approx(recorded["moa"], abs=0.002)
