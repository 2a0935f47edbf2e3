"""How long a network takes to classify one image on this device."""

import statistics
import time

import torch

from robustnas.networks.network import Network

_WARM_UP = 3
_TIMED = 9


@torch.no_grad()
def latency_ms(network: Network, device: torch.device) -> float:
    """The median of several passes through plain PyTorch, at batch 1."""
    network.to(device).eval()
    image, times = torch.zeros(1, *network.graph.layers[0].shape, device=device), []
    for _ in range(_WARM_UP + _TIMED):
        started = time.perf_counter()
        network(image).cpu()  # the copy waits for the device
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[_WARM_UP:])
