"""The runtime on which the worker's tests run keeps the contract that the real ones keep."""

import inspect

import pytest

from gpuyard_provider.model.runtime import Runtime
from support.memory_runtime import MemoryRuntime
from support.runtime_contract import RuntimeContract, SingleHostContract


@pytest.fixture
def runtime():
    return MemoryRuntime()


@pytest.fixture
def push(runtime):
    return runtime.images.push


class TestContract(RuntimeContract, SingleHostContract):
    pass


def test_it_has_each_method_of_a_runtime_with_the_same_parameters():
    for name, method in vars(Runtime).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            ours = getattr(MemoryRuntime, name)
            assert list(inspect.signature(ours).parameters) == list(inspect.signature(method).parameters)
