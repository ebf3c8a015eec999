"""Segment LiDAR frames of unequal size, in metres and with ignored labels, in Pointcept's flat batches.

The frames here are small and synthetic. Real ones go in as the sensor gave them, neither centred nor scaled.
"""

import torch
from torch import nn

from desenat_aug import GraphSelfDistillLoss, RandomDamage
from desenat_integrations.adapters.pointcept import PointceptView

CLASSES, IGNORED = 10, -1


def draw_frame():
    """x, y, z and remission. Height and remission tell the classes apart, and a tenth have no label."""
    count = int(torch.randint(800, 1200, ()))
    labels = torch.randint(CLASSES, (count,))
    height = 2.0 * (labels // 2) - 1.7 + 0.2 * torch.randn(count)
    remission = 0.2 + 0.6 * (labels % 2) + 0.05 * torch.randn(count)
    points = torch.column_stack([100 * torch.rand(count, 2) - 50, height, remission])
    return points, labels.masked_fill(torch.rand(count) < 0.1, IGNORED)


def collate(frames):
    points, labels = map(torch.cat, zip(*frames, strict=True))
    offset = torch.tensor([len(each) for each, _ in frames]).cumsum(0)
    return {"coord": points[:, :3], "feat": points, "segment": labels, "offset": offset}


class Segmenter(nn.Sequential):
    def __init__(self):
        super().__init__(nn.BatchNorm1d(4), nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, CLASSES))

    def forward(self, batch):
        return super().forward(batch["feat"])


torch.manual_seed(0)
# Jitter is in metres, angles are in degrees, and the rest are shares of the points.
kinds = {"yaw": 180, "rotate": 1, "jitter": 0.05, "thin": 0.7, "holes": 0.3, "clumps": 0.05}
damage = RandomDamage(0.5, kinds=kinds, up="z", normalized=False)
make_view = PointceptView(damage, grid_size=0.05, ignore_index=IGNORED)
criterion = GraphSelfDistillLoss(0.5, detach_clean=True, ignore_index=IGNORED)

net = Segmenter()
optimizer = torch.optim.AdamW(net.parameters(), lr=3e-2)
for _ in range(60):
    batch = collate([draw_frame(), draw_frame()])
    view = make_view(batch)
    optimizer.zero_grad()
    # Each surviving point is paired with its clean self. Added points have the ignored label.
    criterion(net(batch)[view["source"]], net(view), view["segment"]).backward()
    optimizer.step()


@torch.no_grad()
def accuracy(batch):
    labelled = batch["segment"] != IGNORED
    return (net(batch).argmax(1) == batch["segment"])[labelled].float().mean()


net.eval()
test = collate([draw_frame() for _ in range(8)])
print(f"clean {accuracy(test):.0%}, corrupted {accuracy(make_view(test)):.0%}")
