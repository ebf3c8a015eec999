"""The tables of a run of `pytest --benchmark-only --benchmark-json FILE`.

python -m bench.speed_table FILE
"""

import json
import sys
from pathlib import Path

from bench.pages import markdown

# The summary's rows, and their cases without the number of threads.
IN_README = {
    "`ShapleyFilter` and `SpatialPerturb`, 32×1024": "ShapleyFilter and SpatialPerturb, 32×1024",
    "The loss, 256×1000": "The loss, 256×1000",
    "kNN, 32×1024": "kNN, 32×1024, k 20",
    "A training step with `damage`": "A training step: damage, edgemax_s, Muon",
    "`desenat predict`, one scan": "desenat predict of one scan, pretrained",
    "`desenat predict`, 10,000 scans": "desenat predict of 10,000 scans",
    "ONNX, 5 scans of 1,024 points": "The ONNX file, 5 scans of 1,024 points",
    "ONNX, 5 scans of 100,000 points": "The ONNX file, 5 scans of 100,000 points",
}
IN_RESULTS = IN_README | {
    "The loss, 32×40": "The loss, 32×40",
    "kNN of a frame": "LiDAR frame of 123,389 points, kNN of a quarter, k 16",
    "Ball query on a frame": "LiDAR frame of 123,389 points, ball query of a quarter, k 16",
    "Farthest points of a frame": "LiDAR frame of 123,389 points, 4,096 farthest points",
    "`desenat predict`, one scan, your run": "desenat predict of one scan, your run",
}
ON_GPU = {
    "GPU: the loss, 32×40": "GPU: The loss, 32×40 float32, 20 calls from a CUDA graph",
    "GPU: the loss, 256×1000": "GPU: The loss, 256×1000 float32, 20 calls from a CUDA graph",
    "GPU: `RandomDamage`, 64×1024": "GPU: RandomDamage, 64×1024, 20 calls",
}
SCALING = {
    "scans": "desenat predict of 1,000 scans of 1,024 points",
    "points": "desenat predict of 4 scans of 1,000,000 points",
}


def ratio(seconds):
    """The fastest peer's time over ours."""
    return min(value for name, value in seconds.items() if name != "ours") / seconds["ours"]


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def rows(benchmarks):
    """A row for each peer. The target stands beside the fastest."""
    for entry in benchmarks:
        seconds, target = entry["extra_info"]["in_turn"], entry["extra_info"].get("target")
        for place, peer in enumerate(sorted(seconds.keys() - {"ours"}, key=seconds.get)):
            has_target = target is not None and place == 0
            yield {
                "Work": "" if place else entry["group"],
                "Ours": "" if place else duration(seconds["ours"]),
                "Peer": peer,
                "Peer's time": duration(seconds[peer]),
                "Ratio": f"{seconds[peer] / seconds['ours']:.2f}",
                "Target": f"{target:.2f}{', missed' * (ratio(seconds) < target)}" if has_target else "",
            }


def machine(run):
    found = run["machine_info"]
    versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
    return f"{found['gpu'] or found['cpu']['brand_raw']}; {versions}; {found['clock']}"


def section(run):
    note = "A ratio is the peer's median time over ours, taken by turns in one run."
    return f"{machine(run)}. {note}\n\n{markdown(rows(run['benchmarks']))}"


def _seconds(run):
    return {entry["group"]: entry["extra_info"]["in_turn"] for entry in run["benchmarks"]}


def _summary_row(work, one, two):
    if one is None:
        return {"Work": work, "Peer": "–", "Ours": "–", "One thread": "not measured", "Two threads": "–"}
    return {
        "Work": work,
        "Peer": min(one.keys() - {"ours"}, key=one.get),
        "Ours": duration(one["ours"]),
        "One thread": f"{ratio(one):.2f}",
        "Two threads": f"{ratio(two):.2f}" if two else "–",
    }


def _cpu_rows(run, cases):
    found = _seconds(run)
    for work, case in cases.items():
        yield _summary_row(work, found.get(f"{case}, one thread"), found.get(f"{case}, two threads"))


def readme(run):
    found = _seconds(run)
    on_gpu = [_summary_row(work, found.get(case), None) for work, case in ON_GPU.items()]
    lines = [*_cpu_rows(run, IN_README), *(row | {"Peer": "compiled torch"} for row in on_gpu)]
    return markdown({name: cell for name, cell in row.items() if name != "Ours"} for row in lines)


def results(run):
    scans, points = (10 / ratio(_seconds(run)[case]) for case in SCALING.values())
    return (
        f"{markdown(_cpu_rows(run, IN_RESULTS))}\n\n{machine(run)}. Ten times the scans take `predict` "
        f"{scans:.1f} times as long, and ten times the points {points:.1f} times."
    )


def fast_paths(run):
    """Of a run of `test_fast_paths.py`."""
    cases = ((*case.split(", in "), ratio(seconds)) for case, seconds in _seconds(run).items())
    return markdown({"Fast path": path, "Work": work, "Gain": f"{gain:.2f}"} for path, work, gain in cases)


if __name__ == "__main__":
    print(section(json.loads(Path(sys.argv[1]).read_bytes())))
