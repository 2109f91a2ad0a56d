"""What a job asks for, in a form that is the same when the same command runs again."""

from collections.abc import Sequence

from pydantic_core import to_json

from gpuyard._request.request import Need
from gpuyard._request.sources import BucketPath


def asked(scheduler: str, needs: Sequence[Need]) -> bytes:
    """It holds secrets, so only a keyed digest of it may be stored."""
    return to_json(["submit", scheduler, *map(_asked, needs)], inf_nan_mode="strings")


def _asked(need: Need) -> object:
    spec, sources = need.spec.model_dump(mode="json"), need.sources
    spec["env"] = sorted(need.spec.env.items())
    if isinstance(sources.data, BucketPath) and need.spec.data:  # A listing's URLs are signed anew each time.
        spec["data"] = [str(sources.data), need.spec.data.size]
    elif isinstance(sources.data, str):  # A URL that names no version has a new digest each time.
        spec["data"] = sources.data
    return [
        [need.data_image, need.train_image, need.providers, need.max_price, need.terms, need.replicas],
        need.public,
        sorted((one.gpu_id, one.size) for one in need.gpu.named),
        spec,
        [sorted(sources.secrets.items()), sorted(sources.logins), str(sources.bucket)],
    ]
