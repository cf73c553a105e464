"""A small training loop that spends most of each step waiting for its data.

    hive profile run --steps 8 -- python examples/input_bound.py
    hive profile report profiles

Add `--workers 2` to the script, and compare the two with `hive profile diff`.
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

READ_S = 0.004


class SlowImages(Dataset[tuple[torch.Tensor, int]]):
    """Random images that are as slow to read as files on a network drive."""

    def __len__(self) -> int:
        return 320

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(READ_S)
        return torch.rand(3, 32, 32), index % 10


def train(workers: int) -> None:
    """Train a small network for one epoch, loading the data in `workers` processes."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for images, labels in DataLoader(SlowImages(), batch_size=16, num_workers=workers):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0, help="processes that load data")
    train(parser.parse_args().workers)
