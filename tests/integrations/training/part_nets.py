from torch import nn


class Pointwise(nn.Module):
    def __init__(self, num_classes, num_categories):
        super().__init__()
        self.point, self.category = nn.Linear(3, num_classes), nn.Embedding(num_categories, num_classes)

    def forward(self, points, categories):
        return (self.point(points) + self.category(categories)[:, None]).mT
