"""One rank of torchrun: it trains on a data set from a loopback server, and notes what the leader saw."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
from torch import nn

import robustnas
from robustnas.core.downloads import Remote
from robustnas.data import named

address, checksum, out = sys.argv[1], sys.argv[2], Path(sys.argv[3])
named.DOWNLOADS["tiny-imagenet-200"] = (Remote(address, checksum),)
(out / f"rank {os.environ['RANK']}").write_text(str(os.getpid()))
job = importlib.import_module("robustnas.pipelines.train")
evaluate = job.evaluate_split


def follower_runs():
    try:
        return psutil.Process(int((out / "rank 1").read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def evaluate_once_alone(*arguments, **options):
    """A follower that waited for the final attacks would still be there at the end of this loop."""
    for _ in range(1200):
        if not follower_runs():
            break
        time.sleep(0.1)
    (out / "seen.json").write_text(json.dumps({"follower": follower_runs(), "group": dist.is_initialized()}))
    return evaluate(*arguments, **options)


job.evaluate_split = evaluate_once_alone
model = nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
model.mask_token = nn.Parameter(torch.zeros(3))  # as in DINOv2, it gets no gradient
robustnas.train(model, data="tiny-imagenet-200", image_size=8, epochs=2, device="cpu", out=out / "run")
