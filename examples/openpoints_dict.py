"""Train and evaluate a model that takes `{"pos": (B, N, 3), "x": (B, C, N)}`, as those of OpenPoints do."""

import torch
from torch import nn
from torch.utils.data import DataLoader

from desenat_aug import DesenAT
from desenat_integrations import PointCloudC, evaluate
from desenat_integrations.adapters import OpenPointsModel
from desenat_integrations.data.synthetic import synthetic_shapes


class DictNet(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.stem, self.position = nn.Conv1d(3, 32, 1), nn.Linear(3, 32)
        self.encoder = nn.Sequential(nn.ReLU(), nn.Conv1d(32, 64, 1))
        self.head = nn.Sequential(nn.BatchNorm1d(64), nn.Linear(64, num_classes))

    def forward(self, data):
        features = self.stem(data["x"]) + self.position(data["pos"]).transpose(1, 2)
        return self.head(self.encoder(features).amax(2))


torch.manual_seed(0)
train, test = synthetic_shapes(640, num_points=128), synthetic_shapes(50, num_points=128, seed=1)

model = OpenPointsModel(DictNet(len(train.classes)))

step = DesenAT(model, scorer="online")
optimizer = torch.optim.AdamW(step.parameters(), lr=3e-3)
for _ in range(3):
    for points, labels in DataLoader(train, batch_size=32, shuffle=True):
        optimizer.zero_grad()
        step(points, labels).loss.backward()
        optimizer.step()

report = evaluate(model, PointCloudC.generate(test, seed=0))
print(f"clean {report.clean:.0%}, corrupted {report.moa:.0%}")
