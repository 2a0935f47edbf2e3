"""A pool on a Ray cluster."""

import logging
import os
import pickle
import socket
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from robustnas.core.errors import UsageError, first_line, import_extra
from robustnas.core.failures import Lost, is_device_error
from robustnas.core.notices import warn
from robustnas.core.progress import log
from robustnas.core.registry import adopt, plugins
from robustnas.execution.pool import ATTEMPTS, Task, packed, perform, portable, prepare_worker
from robustnas.networks.device_check import device_warnings

Reply = tuple[Any, Exception | None]


class _Worker:
    """Runs on a node, as an actor. Ray hands plain tasks any free GPU, but a process that has started
    CUDA keeps its first, so reused ones would end up sharing. An actor holds one GPU for life.
    """

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)

    def load(self, shipment: bytes) -> Reply:
        """Its result is the warning, if this worker's GPU computes wrongly."""
        try:
            components, self._task = pickle.loads(shipment)
            adopt(components)
            prepare_worker()
            return device_warnings(self._device) if torch.cuda.is_available() else (), None
        except Exception as error:
            return None, portable(error)

    def run(self, item: object) -> Reply:
        try:
            return perform(self._task, item, self._device, 1), None
        except Exception as error:
            return None, portable(error)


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
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, int | None]] = {}
        """By awaited reply: the worker and its item's index, or None while it starts."""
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
        self._shipment = ray.put(packed((plugins(), task)))  # copied to each node once
        # Attempts are counted here. Ray's own retries have no limit for work that it kills for memory.
        options = {"num_cpus": 1, "num_gpus": int(self._on_gpus), "max_restarts": 0, "max_task_retries": 0}
        self._worker_class = ray.remote(**options)(_Worker)

    @property
    def size(self) -> int:
        """Read each time, because nodes come and go."""
        return self._workers or max(
            1, int(self._ray.cluster_resources().get("GPU" if self._on_gpus else "CPU", 1))
        )

    def map(self, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        waiting, deaths = deque(range(len(items))), Counter[int]()
        unfinished = len(items)
        while unfinished:
            for _ in range(min(self.size, unfinished) - len(self._idle) - len(self._busy)):
                worker = self._worker_class.remote("cuda" if self._on_gpus else "cpu")
                self._busy[worker.load.remote(self._shipment)] = worker, None
            # Only a started worker gets an item, as the cluster may never have room for the others.
            while waiting and self._idle:
                worker, first = self._idle.pop(), waiting.popleft()
                self._busy[worker.run.remote(items[first])] = worker, first
            for reference in self._ray.wait(list(self._busy), timeout=5)[0]:
                worker, index = self._busy.pop(reference)
                result, death = self._reply(worker, reference)
                if death is not None and index is None and waiting:
                    index = waiting.popleft()  # or workers that die as they start would be replaced for ever
                if index is None:
                    warn(*result or ())
                    continue
                if death is not None:
                    log.warning("A worker was lost: %s", death)
                    deaths[index] += 1
                    if deaths[index] < ATTEMPTS:
                        waiting.appendleft(index)
                        continue
                    result = Lost(f"its worker was lost {ATTEMPTS} times: {death}")
                unfinished -= 1
                yield index, result

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
            self._ray.kill(worker)
        if self._connected_here:
            self._ray.shutdown()

    def _reply(self, worker: Any, reference: object) -> tuple[Any, str | None]:
        """The result, or why the worker is gone."""
        errors = self._ray.exceptions
        try:
            result, error = self._ray.get(reference)
        except (errors.RayActorError, errors.NodeDiedError, errors.OutOfMemoryError) as lost:
            error = lost
        else:
            if error is None or not is_device_error(error):
                self._idle.append(worker)
                if error is not None:
                    raise error
                return result, None
        self._ray.kill(worker)
        return None, first_line(error)
