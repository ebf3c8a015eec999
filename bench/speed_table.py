"""The table of a run of `pytest --benchmark-only --benchmark-json FILE`.

python -m bench.speed_table FILE
"""

import json
import sys
from pathlib import Path

from bench.pages import markdown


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


def section(run):
    machine = run["machine_info"]
    hardware = machine["gpu"] or f"{machine['cpu']['brand_raw']}, threads: {machine['threads']}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    note = "A ratio is the peer's median time over ours, taken by turns in one run."
    return f"{hardware}; {versions}. {note}\n\n{markdown(rows(run['benchmarks']))}"


if __name__ == "__main__":
    print(section(json.loads(Path(sys.argv[1]).read_bytes())))
