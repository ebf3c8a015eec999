"""Train with Lightning's `Trainer`."""

from functools import partial

import lightning as L
import torch
from torch.utils.data import DataLoader

from desenat_aug import DesenAT
from desenat_integrations import PointCloudC, create_model, evaluate
from desenat_integrations.adapters.lightning import LightningDesenAT
from desenat_integrations.data.synthetic import synthetic_shapes

torch.manual_seed(0)
train, test = synthetic_shapes(240, num_points=128), synthetic_shapes(30, num_points=128, seed=1)
model = create_model("pointnet2_tiny", len(train.classes))

module = LightningDesenAT(DesenAT(model, scorer="online"), optimizer=partial(torch.optim.AdamW, lr=3e-3))
trainer = L.Trainer(max_epochs=4, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(module, DataLoader(train, batch_size=16, shuffle=True), DataLoader(test, batch_size=16))

report = evaluate(model, PointCloudC.generate(test, seed=0))
print(f"clean {report.clean:.0%}, corrupted {report.moa:.0%}")
