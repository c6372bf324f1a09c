"""One real Ray cluster on this machine, and the folders that its replicas share."""

import socket

import pytest

from tests import training
from tests.cluster.ray_node import ray_node


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.exit("Ray probes other addresses, so run these tests with `make test-cluster`.")


@pytest.fixture(scope="session")
def ray_address():
    with ray_node(cpus=3) as address:
        yield address


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("shared")
    for seed in (0, 1):
        training.save(training.small_llama(seed), root / f"seed-{seed}")
    return root
