"""Damaged files, failing writes, and input whose cost has no bound."""

import cProfile
import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from desenat_integrations._support.files import parse_toml
from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.study.plan import read_study
from desenat_integrations.study.planner import Planner
from desenat_integrations.training import train

SMALL = "--model outside_nets:Small --method standard --epochs 1 --num-points 64"
DAMAGES = {
    "half zeros": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "one bit": lambda content: content[:-5] + bytes([content[-5] ^ 1]) + content[-4:],
    "empty": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
@pytest.mark.parametrize("file", ["weights", "checkpoint", "baseline/scores/train-regions=2"])
@pytest.mark.slow
def test_damaged_tensors_are_named_and_left_as_they_are(tiny, interrupted, at_pass, file, damage):
    settings = tiny(
        model="outside_nets:Counting", method="desenat", options={"regions": 2, "baseline_epochs": 1}
    )
    train(settings, "run", cpu=True) if file == "weights" else interrupted(settings, "run")
    path = Path(f"run/{file}.safetensors")
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        train(settings, "run", cpu=True)
    if file == "weights":
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            load_model("run")
    assert path.read_bytes() == content


@pytest.mark.slow
def test_no_changed_byte_gives_other_content():
    tensors, path = {"a": torch.arange(3.0), "b": torch.tensor([[True]])}, Path("file")
    write_tensors(path, "weights", tensors, note={"seconds": 12})
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        path.write_bytes(whole[:place] + bytes([byte ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"^file "):
            read_tensors(path, "weights")


@pytest.mark.slow
def test_any_entry_of_a_record_that_is_missing_or_of_another_kind_is_named(tiny):
    run = train(tiny(epochs=1), "run", cpu=True)
    path = run.path / "run.json"
    whole = json.loads(path.read_bytes())
    records = [{key: whole[key] for key in whole if key != lost} for lost in whole.keys() - {"track"}]
    records += [whole | {key: value} for key in whole for value in (None, -1, [], [1], True)]
    records += [whole | {"settings": whole["settings"] | {key: 1.5}} for key in ("model", "epochs")]
    records += [whole | {"category_parts": [[0], [1]]}, whole | {"knows_sparse": "no"}]
    for text in [*map(json.dumps, records), "[" * 100_000, "[" * 500 + "]" * 500, "null"]:
        path.write_text(text)
        with pytest.raises(ValueError, match=r"run\.json"):
            open_run("run")
    for text in ["\0\0", "[" * 100_000, "null"]:
        run.metrics_path.write_text(text)
        with pytest.raises(ValueError, match=r"metrics\.jsonl"):
            run.metrics()


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_write_that_fails_at_any_byte_leaves_the_file_before_it():
    path = Path("weights")
    write_tensors(path, "weights", {"a": torch.zeros(8)})
    before = path.read_bytes()
    for size in range(len(before)):
        with pytest.raises(OSError, match="could not be saved: 'weights'"), files_of_at_most(size):
            write_tensors(path, "weights", {"a": torch.ones(8)})
        assert {file: file.read_bytes() for file in Path().iterdir()} == {path: before}


@pytest.mark.slow
def test_a_run_whose_writes_fail_is_unfinished_and_later_finishes(tiny):
    unbroken = train(tiny(epochs=1), "unbroken", cpu=True)
    for size in (0, 100, unbroken.weights_path.stat().st_size - 1):
        with pytest.raises(OSError, match="could not be saved"), files_of_at_most(size):
            train(unbroken.settings, "run", cpu=True)
        assert not Path("run/weights.safetensors").exists()
    finished = train(unbroken.settings, "run", cpu=True)
    torch.testing.assert_close(load_model(finished).state_dict(), load_model(unbroken).state_dict())


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--epochs", 10**10], "lower epochs (--epochs)"),
        (["--epochs", 10**400], "lower epochs (--epochs)"),
        (["--method", "desenat", "-o", f"baseline_epochs={10**10}"], "lower baseline_epochs"),
        (["--model-option", "width=" + "[" * 5000], "--model-option width: it nests"),
    ],
)
def test_flags_of_unbounded_cost_are_refused(desenat, shapes_file, flags, advice):
    assert advice in desenat("train", "--data", shapes_file, "--out", "run", *SMALL.split(), *flags)[0]
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 100_000,
        "a = " + "[" * 200 + "]" * 200,
        "a = " + "{a = " * 5000,
        "a" + ".a" * 100_000 + " = 1",
        "[a" + ".a" * 100_000 + "]",
        "b = {a" + ".a" * 100_000 + " = 1}",
    ],
    ids=range(6),
)
def test_deep_toml_is_refused(desenat, text):
    Path("deep.toml").write_text(text)
    for command in ("train --out run --config", "study"):
        assert "deep.toml" in (message := desenat(*command.split(), "deep.toml")[0])
        assert "flatten them" in message


def test_many_dots_are_not_depth():
    assert parse_toml(f"# {'.' * 99}\na = {[0.5] * 99}") == {"a": [0.5] * 99}


@pytest.mark.slow
def test_planning_a_study_takes_work_in_proportion_to_its_seeds(shapes_file):
    def calls(seeds):
        grid = f'[grid]\nmethods = ["desenat"]\nseeds = {list(range(seeds))}'
        Path("s.toml").write_text(f"[settings]\nnum_points = 64\n{grid}\n[evaluations.pointcloud_c]")
        with cProfile.Profile() as profile:
            study = read_study(Path("s.toml"), data=str(shapes_file))
            assert len(Planner(study, Path("out"), Path("results")).plan()[0]) == 4 * seeds
        return sum(entry.callcount for entry in profile.getstats())

    # The least of two, as a profile also counts what the garbage collector and other threads do.
    few, more, most = (min(calls(seeds), calls(seeds)) for seeds in (10, 20, 30))
    assert most - more == pytest.approx(more - few, rel=0.01)


@pytest.mark.slow
def test_a_runs_name_is_printed_as_text(desenat, shapes_file):
    name = "a\x1b[2J点"
    start = ["train", "--data", shapes_file, "--out", name, *SMALL.split()]
    commands = [start, start, [*start, "--seed", 1], ["compare", name], ["attribute", name, "--regions", 2]]
    for command in [*commands, ["evaluate", name], ["compare", name], ["predict", f"{name}/none", "a.xyz"]]:
        shown = "".join(map(str, desenat(*command)))
        assert "\x1b" not in shown
        assert "a\\x1b[2J点" in shown
