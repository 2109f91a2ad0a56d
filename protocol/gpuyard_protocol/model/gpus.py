"""GPU names. A `gpuId` is the canonical name as right-aligned ASCII, so a new model needs no registry."""

import re

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.types import GpuClass

CPU = "cpu"

# Gigabytes of memory per model, the commonest first. The name holds the size only where there are several.
_MEMORY: dict[str, tuple[int, ...]] = {
    CPU: (0,),
    "a10": (24,),
    "a10g": (24,),
    "a30": (24,),
    "a40": (48,),
    "a100": (80, 40),
    "b200": (180,),
    "h100": (80, 94),
    "h200": (141,),
    "l4": (24,),
    "l40": (48,),
    "l40s": (48,),
    "mi250x": (128,),
    "mi300x": (192,),
    "rtx3060": (12, 8),
    "rtx3070": (8,),
    "rtx3080": (10, 12),
    "rtx3090": (24,),
    "rtx3090-ti": (24,),
    "rtx4060-ti": (16, 8),
    "rtx4070": (12,),
    "rtx4080": (16,),
    "rtx4090": (24,),
    "rtx5080": (16,),
    "rtx5090": (32,),
    "rtx6000-ada": (48,),
    "rtx-a4000": (16,),
    "rtx-a5000": (24,),
    "rtx-a6000": (48,),
    "t4": (16,),
    "v100": (16, 32),
}
_NOISE = re.compile(r"nvidia|geforce|tesla|amd|instinct|generation|pcie|nvl|sxm[0-9]?|hbm[0-9]e?")
_CANONICAL = re.compile(r"[a-z][a-z0-9-]{1,31}")


def _variants(model: str) -> list[str]:
    sizes = _MEMORY[model]
    return [model] if len(sizes) == 1 else [f"{model}-{size}gb" for size in sizes]


KNOWN_GPUS = tuple(name for model in _MEMORY for name in _variants(model))
KNOWN_MODELS = tuple(_MEMORY)
_BY_LETTERS = (
    {name.replace("-", ""): [name] for name in KNOWN_GPUS}
    | {model.replace("-", ""): _variants(model) for model in _MEMORY}
    | {
        f"{model.replace('-', '')}{sizes[0]}gb": [model]
        for model, sizes in _MEMORY.items()
        if len(sizes) == 1
    }
)


def gpu_names(text: str) -> list[str]:
    """The canonical names that this text can mean, the commonest first: `H100` comes in two sizes."""
    given = text.strip().lower()
    if re.fullmatch(r"#[0-9]{1,78}", given) and int(given[1:]) < 2**256:
        return [gpu_name(int(given[1:]))]
    words = [word for word in re.split(r"[\s_-]+", given) if word and not _NOISE.fullmatch(word)]
    letters = "".join(words)
    if known := _BY_LETTERS.get(letters) or _BY_LETTERS.get("rtx" + letters):
        return list(known)
    name = re.sub(r"^([rg]tx)-(?=[0-9])", r"\1", "-".join(words))
    if not _CANONICAL.fullmatch(name):
        raise InputError(f'{quote(text)} is not a GPU name. Write it like H100, "RTX 4090" or cpu.')
    return [name]


def name_of_device(product: str, memory: int) -> str:
    """The canonical name of a card, from its driver's product name and its bytes of memory."""
    names = gpu_names(re.sub(r"[^\w\s-]", " ", product))
    if len(names) == 1:
        return names[0]
    return min(names, key=lambda name: abs(int(name.rpartition("-")[2].removesuffix("gb")) * 2**30 - memory))


def memory_of(name: str) -> int | None:
    """A well-known GPU's gigabytes. Anyone can make up a name that claims more."""
    if name not in KNOWN_GPUS:
        return None
    return _MEMORY[name][0] if name in _MEMORY else int(name.rpartition("-")[2].removesuffix("gb"))


def gpu_id(name: str) -> int:
    return int(name[1:]) if name.startswith("#") else int.from_bytes(name.encode("ascii"))


def gpu_name(number: int) -> str:
    text = number.to_bytes(32).lstrip(b"\0").decode("latin-1")
    return text if _CANONICAL.fullmatch(text) else f"#{number}"


def parse_gpu(text: str) -> list[GpuClass]:
    """The classes that `NAME` or `NAME:COUNT` can mean."""
    name, colon, count = text.partition(":")
    if colon and not (re.fullmatch(r"\s*[0-9]{1,6}\s*", count) and int(count) > 0):
        raise InputError(f"The GPU count in {quote(text)} must be a whole number, 1 or more.")
    return [GpuClass(gpu_id(found), int(count) if colon else 1) for found in gpu_names(name)]


def format_gpu(gpu_class: GpuClass) -> str:
    return f"{gpu_name(gpu_class.gpu_id)}:{gpu_class.size}"
