"""Runs inside a network namespace with only loopback: a two-node Ray cluster that loses a node."""

import contextlib
import json
import sys
import threading
import time
from pathlib import Path

from ray.cluster_utils import Cluster

import robustnas
from robustnas.core.files import jsonable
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
        return robustnas.score(subject.model, subject.images, subject.labels, "zcp")


def lose_the_node():
    for _ in range(2400):
        if (out / "hanging").exists():
            return cluster.remove_node(second, allow_graceful=False)
        time.sleep(0.05)


def results(name, **place):
    common = {"data": data, "device": "cpu", **place}
    found = robustnas.search(proxy=f"tracked-zcp:doomed={second_id}", budget=8, **common, **SMALL_DARTS)
    rows = robustnas.score_archs([CELL, DEAD_BRANCH], "zcp,snip", **common, **TINY).rows
    compared = robustnas.compare([CELL], out=out / name, epochs=1, **common, **TINY).rows[0]
    return jsonable(
        [found.top, [row.scores for row in rows], compared.accuracy, Path(compared.model).exists()]
    )


second_id = second.node_id
with contextlib.ExitStack() as stack:
    stack.callback(cluster.shutdown)
    local = results("local", workers=1)
    threading.Thread(target=lose_the_node, daemon=True).start()
    (out / "results.json").write_text(json.dumps([local, results("ray", ray=cluster.address)]))
