"""One of two gloo ranks. Seven shapes split unevenly, and one shape leaves a rank with none."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from desenat_integrations import PointCloudC, PointDataset, evaluate


def predictions(report):
    return [row.tolist() for row in report.predictions.values()]


def main(folder, rank):
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.AdaptiveMaxPool2d((4, 3)), nn.Flatten(), nn.BatchNorm1d(12), nn.Linear(12, 3)
    ).double()
    wrapped = nn.parallel.DistributedDataParallel(model)
    batches = []
    model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))

    results = {}
    for count in (7, 1):
        sets = PointCloudC.generate(
            PointDataset(torch.rand(count, 32, 3) - 0.5, torch.arange(count) % 3, list("abc"))
        )
        alone = predictions(evaluate(model, sets))
        batches.clear()
        shared = predictions(evaluate(wrapped, sets, batch_size=3, distributed=True))
        results[count] = {"alone": alone, "shared": shared, "clouds": sum(batches)}
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
