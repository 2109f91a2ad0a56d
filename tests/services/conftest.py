import pytest

from gpuyard_devnet.node import start_node
from gpuyard_devnet.processes import Processes
from support.chain import Chain


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("anvil"))
    try:
        yield start_node(processes)
    finally:
        processes.stop_all()


@pytest.fixture
def chain(anvil):
    chain = Chain(anvil)
    yield chain
    chain.close()
