"""This process's place among those that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from robustnas.core.errors import UsageError


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader validates, reports and touches the run folder."""
        return self.rank == 0

    def from_leader(self, value: Any) -> Any:
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def wrap(self, network: nn.Module) -> nn.Module:
        if self.count == 1:
            return network
        # Buffers are not broadcast, because TRADES runs two forward passes before one backward pass.
        gpus = [self.device] if self.device.type == "cuda" else None
        return nn.parallel.DistributedDataParallel(network, gpus, broadcast_buffers=False)


def is_follower() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and os.environ.get("RANK", "0") != "0"


@contextmanager
def joined_ranks(device: torch.device) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield Ranks(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if (device.index or 0) >= torch.cuda.device_count():
            raise UsageError("torchrun started more processes than there are GPUs. Lower --nproc-per-node.")
        torch.cuda.set_device(device)
    joins = not dist.is_initialized()
    if joins:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size())
    finally:
        if joins:
            dist.destroy_process_group()
