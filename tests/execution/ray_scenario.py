"""Runs inside a network namespace with only loopback: a Ray cluster whose nodes come, go and fail."""

import contextlib
import json
import logging
import os
import sys
import threading
import time
from pathlib import Path

from ray.cluster_utils import Cluster

import robustnas
from robustnas.core.files import jsonable
from robustnas.core.progress import log
from robustnas.execution.resources import Resources
from tests.support import CELL, DEAD_BRANCH, SMALL_DARTS, TINY

data, out = Path(sys.argv[1]), Path(sys.argv[2])
node = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
second = cluster.add_node(**node)


@robustnas.register_proxy("tracked-zcp")
class TrackedZcp(robustnas.Proxy):
    """ZCP, except that the second node hangs in its first candidate, so that it is lost while busy."""

    doomed: str

    def measure(self, subject):
        import ray

        if ray.is_initialized() and ray.get_runtime_context().get_node_id() == self.doomed:
            (out / "hanging").touch()
            time.sleep(600)
        while ray.is_initialized() and not (out / "hanging").exists():  # or this node could take all the work
            time.sleep(0.05)
        return robustnas.score(subject.model, subject.images, subject.labels, "zcp")


def lose_the_node():
    while not (out / "hanging").exists():
        time.sleep(0.05)
    cluster.remove_node(second, allow_graceful=False)


def results(name, **place):
    common = {"data": data, "device": "cpu", **place}
    found = robustnas.search(proxy=f"tracked-zcp:doomed={second_id}", budget=8, **common, **SMALL_DARTS)
    rows = robustnas.score_archs([CELL, DEAD_BRANCH], "zcp,snip", **common, **TINY).rows
    compared = robustnas.compare([CELL], out=out / name, epochs=1, **common, **TINY).rows[0]
    return jsonable(
        [found.top, [row.scores for row in rows], compared.accuracy, Path(compared.model).exists()]
    )


def gpus_by_process():
    """Ray only counts GPUs and names them to its workers, so a node can claim two that it lacks."""

    def visible(item, device):
        time.sleep(0.05)
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    added = cluster.add_node(**node | {"num_cpus": 2, "num_gpus": 2})
    seen = set()
    with Resources(ray=cluster.address).pool(visible, 10) as pool:
        while len({gpu for _, gpu in seen}) < 2:
            seen |= {answer for _, answer in pool.map(range(10))}
        seen |= {answer for _, answer in pool.map(range(10))}
    cluster.remove_node(added)
    return sorted(seen)


def out_of_memory():
    """The only node with a GPU is always over its memory limit, so Ray kills every worker there."""
    os.environ.update(RAY_memory_usage_threshold="0.001", RAY_memory_monitor_refresh_ms="100")
    cluster.add_node(**node | {"num_gpus": 1})
    deaths = []
    log.addFilter(lambda record: record.levelno == logging.WARNING and deaths.append(record.getMessage()))
    result = robustnas.score_archs([CELL], "zcp", data=data, ray=cluster.address, **TINY)
    return {"deaths": deaths, "failure": result.rows[0].failures["zcp"]}


second_id = second.node_id
with contextlib.ExitStack() as stack:
    stack.callback(cluster.shutdown)
    local = results("local", workers=1)
    threading.Thread(target=lose_the_node, daemon=True).start()
    (out / "results.json").write_text(json.dumps([local, results("ray", ray=cluster.address)]))
    (out / "gpus.json").write_text(json.dumps(gpus_by_process()))
    (out / "memory.json").write_text(json.dumps(out_of_memory()))
