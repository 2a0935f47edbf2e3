"""A pool on a Ray cluster."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import torch

from robustnas.core.errors import UsageError, first_line, import_extra
from robustnas.core.registry import adopt, plugins
from robustnas.execution.pool import ATTEMPTS, Lost, Task, limit_math_threads, perform

_unpacked: dict[str, Task] = {}


def _remote(shipment: list[Any], item: object, device: str, threads: int) -> tuple[Any, Exception | None]:
    """Runs on a node. Ray copies the shipment to each node once, and each process unpacks it once."""
    reference = shipment[0]
    try:
        if reference.hex() not in _unpacked:
            components, task = cloudpickle.loads(import_extra("ray", "ray").get(reference))
            adopt(components)
            limit_math_threads()
            _unpacked.clear()
            _unpacked[reference.hex()] = task
        return perform(_unpacked[reference.hex()], item, torch.device(device), threads), None
    except Exception as error:
        return None, error


def _check_reachable(address: str) -> None:
    """Ray retries an unreachable address for many minutes, so look first."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address != "auto":
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


class RayPool:
    """Each item takes one GPU if the cluster has any and `device` allows it, or else one CPU."""

    def __init__(self, task: Task, address: str, device: str | None, workers: int | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = ray = import_extra("ray", "ray")
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            try:
                _check_reachable(address)
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError) as error:
                raise UsageError(
                    f"Cannot reach a Ray cluster at {address!r} ({first_line(error)}). "
                    "Start one with `ray start --head`, and give its HOST:PORT or auto."
                ) from None
        has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
        if device not in (None, "auto", "cpu") and not (device == "cuda" and has_gpus):
            self.close()
            raise UsageError(f"This cluster cannot offer the device {device!r}. Use --device cpu.")
        self._on_gpus = has_gpus and device != "cpu"
        self._workers = workers
        self._shipment = [ray.put(cloudpickle.dumps((plugins(), task)))]
        # max_calls=0 keeps GPU processes alive between items.
        options = {"num_cpus": 1, "num_gpus": int(self._on_gpus), "max_retries": ATTEMPTS - 1, "max_calls": 0}
        self._function = ray.remote(**options)(_remote)

    @property
    def size(self) -> int:
        """Read each time, because nodes come and go."""
        return self._workers or max(
            1, int(self._ray.cluster_resources().get("GPU" if self._on_gpus else "CPU", 1))
        )

    def map(self, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        running: dict[Any, int] = {}
        submitted = 0
        while running or submitted < len(items):
            for _ in range(min(self.size - len(running), len(items) - submitted)):
                device = "cuda" if self._on_gpus else "cpu"
                running[self._function.remote(self._shipment, items[submitted], device, 1)] = submitted
                submitted += 1
            for reference in self._ray.wait(list(running), timeout=5)[0]:
                yield running.pop(reference), self._result(reference)

    def close(self) -> None:
        if self._connected_here:
            self._ray.shutdown()

    def _result(self, reference: object) -> Any:
        errors = self._ray.exceptions
        try:
            result, error = self._ray.get(reference)
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError) as lost:
            return Lost(f"its worker was lost on every attempt: {first_line(lost)}")
        if error is not None:
            raise error
        return result
