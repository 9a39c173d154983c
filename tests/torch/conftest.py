"""Finds the neap command for the comparisons with PyTorch, and reports each case as TAP."""

import json
import random
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from library import Library

TRIALS = 60

# The oracle is the model that the benchmarks time.
sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))


def pytest_addoption(parser):
    parser.addoption("--neap", type=Path, required=True, help="the command under test")
    parser.addoption("--emulator", type=Path, help="the CUDA emulator's plug-in")
    parser.addoption("--tap", type=Path, help="write a line for each case to this file")


def pytest_terminal_summary(terminalreporter, config):
    lines = {"passed": "ok - {}", "skipped": "ok - {} # SKIP"}
    lines |= dict.fromkeys(("failed", "error"), "not ok - {}")
    if path := config.getoption("--tap"):
        with path.open("w") as tap:
            for outcome, line in lines.items():
                for report in terminalreporter.stats.get(outcome, []):
                    print(line.format(report.nodeid), file=tap)


def json_lines(*command):
    output = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=True, timeout=300)
    return [json.loads(line) for line in output.stdout.splitlines()]


def train(command, *arguments):
    *steps, summary = json_lines(command, "train", *arguments)
    return [step["loss"] for step in steps], summary


@pytest.fixture
def neap_json(pytestconfig):
    """Runs `neap`, and returns its lines."""
    return partial(json_lines, pytestconfig.getoption("--neap"))


@pytest.fixture
def neap_train(pytestconfig):
    """Runs `neap train WORKLOAD`, and returns the loss of each step and the closing line."""
    return partial(train, pytestconfig.getoption("--neap"))


@pytest.fixture(params=["cpu", "emulator"])
def device_train(request, pytestconfig, neap_train, monkeypatch):
    """The same on each back end."""
    if request.param == "cpu":
        return neap_train
    if not (plugin := pytestconfig.getoption("--emulator")):
        pytest.skip("needs --emulator")
    monkeypatch.setenv("NEAP_CUDA_PLUGIN", str(plugin.resolve()))
    return lambda *arguments: neap_train(*arguments, "--device=cuda")


@pytest.fixture(scope="session")
def library_path(pytestconfig):
    """The libneap that the command loads."""
    linked = subprocess.check_output(["ldd", pytestconfig.getoption("--neap")], text=True)
    return re.search(r"libneap\S* => (.+) \(", linked)[1]


@pytest.fixture(
    params=[("cpu", torch.float32), ("reference", torch.float64)], ids=["cpu", "reference"]
)
def trials(request, library_path):
    """The library, a maker of random tensors, and a generator for each trial."""
    device, dtype = request.param
    neap = Library(library_path, device.encode(), dtype)
    torch.manual_seed(1)
    yield neap, lambda *dims: torch.randn(dims).to(dtype), map(random.Random, range(TRIALS))
    neap.call("close", None, neap.ctx)
