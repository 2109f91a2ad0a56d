"""A stock PyTorch image, with bash and dash, made from what scripts/test installs in build/torch."""

from functools import cache
from pathlib import Path

from gpuyard_devnet import oci
from gpuyard_devnet.layers import ENVIRONMENT, bash_layer, layer, python_layer, shared_libraries, shell_layer

TORCH = Path(__file__).parents[2] / "build/torch"


@cache
def push_torch_image(registry):
    assert TORCH.is_dir(), "Run scripts/test --full, which installs PyTorch."
    files = {
        f"site/{name}": path
        for path in TORCH.rglob("*")
        if path.is_file() and (name := path.relative_to(TORCH)).parts[1:2] not in (("include",), ("test",))
    }
    needed = shared_libraries([path for path in files.values() if ".so" in path.suffixes])
    files |= {name: path for name, path in needed.items() if not path.is_relative_to(TORCH)}
    settings = {"Env": [*ENVIRONMENT, "PYTHONPATH=/site", "USER=root"], "Cmd": ["python"]}
    return oci.push(
        registry, "gpuyard/pytorch", [shell_layer(), bash_layer(), python_layer(), layer(files)], settings
    )
