import pytest
import torch
from safetensors.torch import load_file

from bench import pretrained_tables, real_scans
from bench.pretrained import on_sample
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.runs.pretrained_models import FOLDER, pretrained_names
from desenat_integrations.workflows.reports import about_run

NAMES = ["modelnet40-open", "modelnet40-strict", "shapenetpart-open"]


def test_each_model_is_small_has_a_card_and_knows_its_track():
    assert list(pretrained_tables.read()) == NAMES
    assert pretrained_names() == sorted([*NAMES, "modelnet40-scans"])
    for name in pretrained_names():
        weights = FOLDER / name / "weights.safetensors"
        assert weights.stat().st_size + weights.with_name("seen.safetensors").stat().st_size < 2_000_000
        assert {each.dtype for each in load_file(weights).values() if each.is_floating_point()} == {
            torch.half
        }
        assert open_run(f"pretrained:{name}").track == ("strict" if "strict" in name else "open")
        assert f"--out {name}" in (FOLDER / name / "README.md").read_text(encoding="utf-8")


def test_a_report_does_not_credit_the_last_stage_alone():
    assert about_run(open_run("pretrained:modelnet40-strict"))["method"] == "region_mix, after longer_mix"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_weights_give_the_figures_of_their_card(name, real_data):
    found = on_sample(name, real_data / name.partition("-")[0])
    recorded = pretrained_tables.read()[name]["sample"]
    # Another processor's rounding may turn a close answer: one of the sample's is 1.25 points.
    assert found["clean"] == pytest.approx(recorded["clean"], abs=0.013)
    assert found["moa"] == pytest.approx(recorded["moa"], abs=0.002)


def test_the_model_for_scans_gives_the_figures_of_its_card_and_finds_which_way_is_up(real_data):
    name = "pretrained:modelnet40-scans"
    model, recorded = load_model(name), pretrained_tables.read_real_scans()[name]["accuracy"]["DALES cars"]
    cars, _ = real_scans.read(model, real_data / "dales_objects", "test", "car")
    assert model(cars[:2]).shape == (2, 40)
    # One of the 40 cars is 2.5 points.
    assert real_scans.accuracy(model, cars, model.classes.index("car")) == pytest.approx(recorded, abs=0.026)
    assert real_scans.found_axis(model, cars[:10], "z") == 1
