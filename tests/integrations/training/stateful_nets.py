"""Networks whose `state_dict` holds more than plain weights, all of which their logits depend on."""

import torch
from outside_nets import Counting
from torch import nn

from tests.core.test_protocols import LoRA


class Extra(Counting):
    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.memory = {"calls": 0, 3: (None, "é", [0.5]), "mean": torch.zeros(3)}

    def get_extra_state(self):
        return self.memory | {"mean": self.memory["mean"].clone()}

    def set_extra_state(self, state):
        assert state[3] == (None, "é", [0.5])
        self.memory = state

    def forward(self, points):
        if self.training:
            self.memory["calls"] += 1
            self.memory["mean"] = self.memory["mean"] + points.mean((0, 1))
        return super().forward(points - self.memory["mean"]) * (1 + self.memory["calls"] / 10)


class ExtraTensor(Counting):
    """Its extra state is a copy, so writing into it restores nothing."""

    calls = 0

    def get_extra_state(self):
        return torch.tensor(self.calls)

    def set_extra_state(self, state):
        self.calls = int(state)

    def forward(self, points):
        self.calls += self.training
        return super().forward(points) * (1 + self.calls / 10)


class Unusual(Counting):
    """Tied, transposed, sparse, complex and empty tensors, and a versioned layer."""

    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.third = nn.utils.spectral_norm(nn.Linear(3, 3))
        self.register_buffer("transposed", torch.rand(4, 3).T)
        self.register_buffer("sparse", torch.eye(3).to_sparse())
        self.register_buffer("phase", torch.ones(3, dtype=torch.complex128))
        self.register_buffer("strided", torch.rand(1, 5)[:, 0])
        self.register_buffer("nothing", torch.empty(0, 2))

    def forward(self, points):
        if self.training:
            self.transposed += 0.01
            self.sparse = self.sparse * 1.01
            self.phase *= 0.99 + 0.1j
        shift = self.transposed.sum(1) + self.sparse.to_dense().sum(1) + self.phase.imag.float()
        return super().forward(self.third(self.second(self.first(points))) + shift)


class Lazy(Counting):
    """It makes a layer at its first call, and a head and three buffers only in training."""

    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.late, self.auxiliary = None, nn.LazyLinear(3)
        self.register_buffer("first_mean", None)
        self.register_buffer("queue", torch.empty(0, 3))

    def forward(self, points):
        self.late = self.late or nn.Linear(3, 3)
        if self.training:
            if self.first_mean is None:
                self.first_mean = points.mean((0, 1))
            self.register_buffer("total", getattr(self, "total", 0) + points.mean())
            self.queue = torch.cat([self.queue, points[0, :1] / 10])
            points = points + self.auxiliary(points)
        shift = 0 if self.first_mean is None else self.first_mean + self.total + self.queue.sum(0)
        return super().forward(self.late(points) + shift)


class Unstorable(Counting):
    def get_extra_state(self):
        return {"log": [object()]}


def with_lora(num_classes):
    model = Counting(num_classes)
    model.head[2] = LoRA(16, num_classes)
    return model


def frozen_norm(num_classes):
    model = Counting(num_classes)
    model.head[0].eval()
    return model


def all_in_eval(num_classes):
    return Counting(num_classes).eval()
