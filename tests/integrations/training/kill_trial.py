"""Kill a run with SIGKILL until it finishes, and compare it with an unbroken one.

    python kill_trial.py SETTINGS.json FOLDER TRIALS METHOD...

Each start is a fork, which saves importing torch again. It dies at a random time or half way through writing
a file, whichever comes first. It gets at most four files written, so it cannot pass a whole stage.
"""

import json
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from desenat_integrations._support.tensors import read_tensors
from desenat_integrations.training import train
from desenat_integrations.training.recipes import resolve_settings


def die_while_saving(saves_before):
    sync = os.fsync

    def counted(descriptor):
        nonlocal saves_before
        if saves_before == 0:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        saves_before -= 1
        sync(descriptor)

    os.fsync = counted


def start_and_kill(settings, out, seconds, draws):
    """Return how the process ended."""
    saves_before, delay = draws.randrange(5), draws.uniform(0, seconds)
    child = os.fork()
    if child == 0:
        try:
            die_while_saving(saves_before)
            train(settings, out, cpu=True)
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    time.sleep(delay)
    ended, status = os.waitpid(child, os.WNOHANG)
    if not ended:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    code = os.waitstatus_to_exitcode(status)
    assert code in (0, -signal.SIGKILL), "a start failed by itself"
    return "finished" if code == 0 else "while saving" if ended else "at a random time"


def finished_work(out):
    """What doing anything again would change: an epoch's seconds, and when a stage's file was written."""
    marks = {}
    for run in (out, out / "baseline"):
        checkpoint, metrics = run / "checkpoint.safetensors", run / "metrics.jsonl"
        if checkpoint.exists():
            epochs = read_tensors(checkpoint, "checkpoint")[1]["note"]["history"]
        else:
            epochs = map(json.loads, metrics.read_text().splitlines() if metrics.exists() else [])
        marks |= {(run, line["epoch"]): line["seconds"] for line in epochs}
    stages = [*out.glob("**/weights.safetensors"), *out.glob("baseline/scores/[!.]*.safetensors")]
    return marks | {path: path.stat().st_mtime_ns for path in stages}


def stage(out):
    if not (out / "baseline/weights.safetensors").exists():
        return "baseline"
    return "training" if any(out.glob("baseline/scores/[!.]*.safetensors")) else "scoring"


def trial(settings, folder, seed):
    draws, kills, out = random.Random(seed), Counter(), folder / "broken"
    started = time.perf_counter()
    unbroken = train(settings, folder / "unbroken", cpu=True)
    seconds, done = (time.perf_counter() - started) / 4, {}
    while (ending := start_and_kill(settings, out, seconds, draws)) != "finished":
        kills.update([ending, stage(out)])
        assert done.items() <= (done := finished_work(out)).items(), "finished work was done again"
        # So that a slow machine gets there too.
        seconds *= 1.05
    assert done.items() <= finished_work(out).items(), "finished work was done again"
    ours, theirs = (read_tensors(run / "weights.safetensors", "weights")[0] for run in (out, unbroken.path))
    assert all(ours[name].equal(theirs[name]) for name in theirs), "the weights differ"
    return kills


if __name__ == "__main__":
    given, folder, trials = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]), int(sys.argv[3])
    # The first run in a process also pays for imports, and would stretch the random delays.
    train(resolve_settings(given, {"epochs": 1}), folder / "warm-up", cpu=True)
    kills = Counter()
    for number, method in enumerate(sys.argv[4:] * trials):
        kills += trial(resolve_settings(given, {"method": method}), folder / str(number), number)
    print(json.dumps(kills))
