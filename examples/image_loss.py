"""The loss alone, in an image classifier's loop: any second view of the input will do."""

import math

import torch
from torch import nn

from desenat_aug import GraphSelfDistillLoss

CLASSES = 10


def stripes(count):
    """`(count, 1, 16, 16)` images, whose class is the angle of their stripes."""
    labels = torch.randint(CLASSES, (count,))
    angles = labels.view(-1, 1, 1, 1) * math.pi / CLASSES
    rows, columns = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")
    phases = math.tau * torch.rand(count, 1, 1, 1)
    return (rows * angles.cos() + columns * angles.sin() + phases).sin(), labels


def degrade(images):
    return images * (torch.rand_like(images) > 0.3) + 0.5 * torch.randn_like(images)


torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 16, 7), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES)
)

criterion = GraphSelfDistillLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for _ in range(100):
    images, labels = stripes(32)
    optimizer.zero_grad()
    criterion(model(images), model(degrade(images)), labels).backward()
    optimizer.step()

images, labels = stripes(500)
clean, corrupted = ((model(view).argmax(1) == labels).float().mean() for view in (images, degrade(images)))
print(f"clean {clean:.0%}, corrupted {corrupted:.0%}")
