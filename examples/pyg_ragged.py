"""The paper's three stages in a PyTorch Geometric loop, on clouds of unequal size."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, global_max_pool
from torch_geometric.transforms import Compose

from desenat_aug import GraphSelfDistillLoss, shapley_values
from desenat_integrations import PointCloudC, evaluate
from desenat_integrations.adapters.pyg import PyGFilter, PyGModel, PyGPerturb
from desenat_integrations.data.synthetic import synthetic_shapes


class GeometricNet(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.encoder, self.head = MLP([3, 32, 64], norm=None), MLP([64, 64, num_classes])

    def forward(self, data):
        return self.head(global_max_pool(self.encoder(data.pos), data.batch))


def fit(net, dataset, loss):
    optimizer = torch.optim.AdamW(net.parameters(), lr=5e-3)
    for _ in range(10):
        for batch in DataLoader(dataset, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()


torch.manual_seed(0)
train, test = synthetic_shapes(160, num_points=128), synthetic_shapes(50, num_points=128, seed=1)
dataset = [Data(pos=points[: torch.randint(96, 129, ())], y=label[None]) for points, label in train]

baseline = GeometricNet(len(train.classes))
fit(baseline, dataset, lambda batch: F.cross_entropy(baseline(batch), batch.y))

# As an attribute, the scores follow their points through PyG's batching and resampling.
for data in dataset:
    data.scores = shapley_values(PyGModel(baseline), data.pos[None], data.y, regions=4)[0]

net = GeometricNet(len(train.classes))
adversarial, criterion = Compose([PyGFilter(), PyGPerturb()]), GraphSelfDistillLoss()
fit(net, dataset, lambda batch: criterion(net(batch), net(adversarial(batch)), batch.y))

report = evaluate(PyGModel(net), PointCloudC.generate(test, seed=0))
print(f"clean {report.clean:.0%}, corrupted {report.moa:.0%}")
