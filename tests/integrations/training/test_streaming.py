"""A streamed run beside the resident one."""

from pathlib import Path

import pytest
import torch

from desenat_integrations.data import DiskDataset
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.training import train
from tests.integrations.training.test_commands import torchrun


def assert_same_weights(first, second):
    torch.testing.assert_close(
        load_model(first).state_dict(), load_model(second).state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    "changes",
    [{"split": "fit", "augment": "scale_shift"}, {"method": "desenat_online", "subset": 20, "workers": 1}],
)
@pytest.mark.slow
def test_a_streamed_run_has_the_resident_weights_and_metrics(tiny, changes):
    resident = train(tiny(**changes), "resident", cpu=True)
    streamed = train(tiny(**changes, stream=True, cache="cache"), "streamed", cpu=True)
    assert_same_weights(resident, streamed)
    assert streamed.fingerprint == resident.fingerprint
    ours, theirs = ([line | {"seconds": 0} for line in run.metrics()] for run in (streamed, resident))
    assert ours == theirs


def test_it_streams_what_does_not_fit_a_batch_at_a_time(tiny, monkeypatch):
    small = {"max_memory": 10 * 64 * 3 * 4, "cache": "cache"}
    with pytest.raises(ValueError, match=r"\(--stream\)"):
        train(tiny(**small), "run", cpu=True)
    sizes, read = [], DiskDataset.__getitem__
    monkeypatch.setattr(
        DiskDataset,
        "__getitem__",
        lambda self, rows: sizes.append(torch.as_tensor(rows).numel()) or read(self, rows),
    )
    assert train(tiny(**small, stream=True), "run", cpu=True).finished
    assert max(sizes) == 8


@pytest.mark.parametrize("stream_at_first", [True, False])
@pytest.mark.slow
def test_an_interrupted_run_continues_streamed(tiny, interrupted, stream_at_first):
    counting = {"model": "outside_nets:Counting", "cache": "cache"}
    interrupted(tiny(**counting, stream=stream_at_first), "run")
    assert len(open_run("run").metrics()) == 2
    train(tiny(**counting, stream=True), "run", cpu=True)
    assert_same_weights("run", train(tiny(**counting), "unbroken", cpu=True))


@pytest.mark.slow
def test_two_ranks_stream_to_the_resident_weights(tiny):
    Path("both.py").write_text(
        "from desenat_integrations.runs import Settings, ranks\n"
        "from desenat_integrations.training import train\n"
        f"given = {tiny(cache='cache').stored()}\n"
        "with ranks.launch(cpu=True) as joined:\n"
        "    assert joined.num_processes == 2\n"
        "    train(Settings(**given), 'resident', cpu=True)\n"
        "    train(Settings(**given | {'stream': True}), 'streamed', cpu=True)\n"
    )
    torchrun(module="both")
    assert len(list(Path("cache").glob("*.points"))) == 1
    assert_same_weights("resident", "streamed")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "desenat_sd"}, "cannot stream.*desenat_plus"),
        ({"cuda_graph": True}, "cannot go with stream"),
    ],
)
def test_what_cannot_stream_is_refused_before_any_reading(tiny, changes, message):
    with pytest.raises(ValueError, match=message):
        tiny(stream=True, data="absent", **changes)
