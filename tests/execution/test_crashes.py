import contextlib
import json
import os
import random
import resource
import signal
import subprocess
import time

import psutil
import pytest

import robustnas
from robustnas.core.files import jsonable
from robustnas.proxies.base import PROXIES
from tests.support import CELL, COMMAND, DEAD_BRANCH, SMALL_DARTS, TINY, journal_of, same_weights

BUDGET = 40


def wait_until(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def lines_in(out):
    path = out / "journal.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def unbroken(data):
    return jsonable(
        robustnas.search(
            proxy="zcp", strategy="evolution", budget=BUDGET, data=data, workers=1, **SMALL_DARTS
        ).top
    )


@pytest.fixture
def start(data, tmp_path):
    def launch(workers, **options):
        arguments = [
            "search",
            "--proxy=zcp",
            "--strategy=evolution",
            f"--budget={BUDGET}",
            "--cells=3",
            "--channels=4",
        ]
        arguments += ["--data", data, "--out", tmp_path, f"--workers={workers}", "--json"]
        return subprocess.Popen(
            [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    return launch


@pytest.mark.slow
def test_three_kills_and_an_interrupt_lose_nothing(start, tmp_path, unbroken):
    moments = random.Random(0)
    for workers, ending in (
        (2, signal.SIGKILL),
        (1, signal.SIGKILL),
        (3, signal.SIGKILL),
        (2, signal.SIGINT),
    ):
        target = lines_in(tmp_path) + moments.randint(1, 4)
        process = start(workers, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_until(lambda target=target: lines_in(tmp_path) >= target)
        children = psutil.Process(process.pid).children()
        process.send_signal(ending)
        message = process.communicate()[1]
        assert bool(children) == (workers > 1)
        wait_until(lambda children=children: not any(map(running, children)))
    assert (process.returncode, "resumes" in message, "Traceback" in message) == (130, True, False)
    assert json.loads(start(1).communicate()[0])["top"] == unbroken
    assert len(journal_of(tmp_path)) == BUDGET


@pytest.mark.slow
def test_a_full_disk_is_named_and_resumed(start, unbroken):
    process = start(1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)))
    message = process.communicate()[1]
    assert (process.returncode, "disk is full" in message, "Traceback" in message) == (1, True, False)
    assert json.loads(start(1).communicate()[0])["top"] == unbroken


@pytest.mark.slow
def test_dying_workers_are_retried_then_blamed(tmp_path, data, monkeypatch):
    monkeypatch.setattr(PROXIES, "_classes", dict(PROXIES._classes) if PROXIES.names() else {})
    sizes = {robustnas.build(arch, classes=4, **TINY).graph.params: arch for arch in (CELL, DEAD_BRANCH)}

    @robustnas.register_proxy("fragile")
    class Fragile(robustnas.Proxy):
        def measure(self, subject):
            arch, marker = sizes.get(subject.model.graph.params), tmp_path / "died once"
            print("this must not reach the pipe")
            if arch is None:
                raise MemoryError
            if arch == DEAD_BRANCH or not marker.exists():
                (tmp_path / "other" if arch == DEAD_BRANCH else marker).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return 1.0

    rows = robustnas.score_archs(
        [CELL, DEAD_BRANCH, "darts_v2"], "fragile", data=data, workers=2, **TINY
    ).rows
    assert [row.scores["fragile"] for row in rows] == [1.0, None, None]
    assert "died 3 times" in rows[1].failures["fragile"]
    assert "MemoryError" in rows[2].failures["fragile"]


@pytest.mark.slow
def test_a_killed_training_ends_with_the_same_weights(tmp_path, data):
    options = {"data": data, "recipe": "fast:batch_size=8:averaging=0.9", "epochs": 6, "workers": 1, **TINY}
    flags = [f"--{name}={value}" for name, value in options.items()]
    process = subprocess.Popen([*COMMAND, "train", CELL, "--out", tmp_path / "killed", *flags])
    wait_until((tmp_path / "killed/checkpoint.safetensors").exists)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    models = (robustnas.train(CELL, out=tmp_path / name, **options).model for name in ("killed", "unbroken"))
    assert same_weights(*map(robustnas.load, models))
