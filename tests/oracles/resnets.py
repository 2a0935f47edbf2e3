"""The networks of the reference CIFAR-10 checkpoints."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, outputs, normed):
        super().__init__()
        stride, self.extra = 1 if inputs == outputs else 2, (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=not normed)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=not normed)
        self.bn1, self.bn2 = (nn.BatchNorm2d(outputs) if normed else nn.Identity() for _ in range(2))
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2)) if self.extra and not normed else None

    def forward(self, x):
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.extra:
            x = (
                self.shortcut(x)
                if self.shortcut
                else F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.extra, self.extra))
            )
        return F.relu(y + x)


class ResNet20(nn.Module):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(a, b, True), Block(b, b, True), Block(b, b, True))
            for a, b in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        return self.linear(
            self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x)))))).mean(dim=(2, 3))
        )


class ResNet2B(nn.Module):
    mean, std = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, 2, 1)
        self.layer1 = nn.Sequential(Block(8, 16, False), Block(16, 16, False))
        self.linear1, self.linear2 = nn.Linear(1024, 100), nn.Linear(100, 10)

    def forward(self, x):
        return self.linear2(F.relu(self.linear1(self.layer1(F.relu(self.conv1(x))).flatten(1))))


class Pretrained(nn.Module):
    def __init__(self, network, path):
        super().__init__()
        network.load_state_dict(torch.load(path, weights_only=True))
        self.network = network
        self.register_buffer("mean", torch.tensor(network.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(network.std).view(1, 3, 1, 1))
        self.eval()

    def forward(self, x):
        return self.network((x - self.mean) / self.std)
