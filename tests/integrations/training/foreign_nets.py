"""Models with the habits of the popular PointNet++ repositories."""

import torch
import torch.nn.functional as F
from torch import nn


class SetAbstraction(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(channels, width, 1), nn.BatchNorm2d(width)

    def forward(self, cloud):
        rows = cloud.permute(0, 2, 1)
        # As there, the centres are drawn in eval mode too.
        centres = rows[:, torch.randperm(rows.shape[1])[:8], :3]
        nearest = torch.cdist(centres, rows[..., :3]).topk(4, largest=False).indices
        groups = rows[torch.arange(len(rows))[:, None, None], nearest]
        return F.relu(self.bn(self.conv(groups.permute(0, 3, 2, 1)))).amax(2)


class get_model(nn.Module):
    def __init__(self, num_class, normal_channel=True):
        super().__init__()
        self.sa = SetAbstraction(6 if normal_channel else 3, 32)
        self.drop, self.fc = nn.Dropout(0.4), nn.Linear(32, num_class)

    def forward(self, xyz):
        features = self.sa(xyz)
        pooled = F.layer_norm(features.amax(2), (32,))
        return F.log_softmax(self.fc(self.drop(pooled)), -1), features


class get_part_model(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv = nn.Conv1d(3 + 2, num_classes, 1)

    def forward(self, xyz, cls_label):
        label = cls_label.view(len(xyz), 2, 1).repeat(1, 1, xyz.shape[2])
        return F.log_softmax(self.conv(torch.cat([xyz, label], 1)), 1).permute(0, 2, 1), xyz


class InADict(nn.Linear):
    def __init__(self):
        super().__init__(3, 12)

    def forward(self, points):
        return {"features": points, "logits": super().forward(points[:, 0])}
