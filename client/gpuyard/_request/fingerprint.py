"""What a job asks for, in a form that is the same when the same command runs again."""

from collections.abc import Sequence

from pydantic_core import to_json

from gpuyard._request.bucket_path import BucketPath
from gpuyard._request.request import ParsedRequest


def request_fingerprint(scheduler: str, requests: Sequence[ParsedRequest]) -> bytes:
    """It holds secrets, so only a keyed digest of it may be stored."""
    return to_json(["submit", scheduler, *map(_fields, requests)], inf_nan_mode="strings")


def _fields(request: ParsedRequest) -> object:
    spec, sources = request.spec.model_dump(mode="json"), request.sources
    spec["env"] = sorted(request.spec.env.items())
    if (
        isinstance(sources.data, BucketPath) and request.spec.data
    ):  # A listing's URLs are signed anew each time.
        spec["data"] = [str(sources.data), request.spec.data.size]
    elif isinstance(sources.data, str):  # A URL that names no version has a new digest each time.
        spec["data"] = sources.data
    return [
        [
            request.data_image,
            request.train_image,
            request.providers,
            request.max_price,
            request.terms,
            request.replicas,
        ],
        request.public,
        sorted((gpu_class.gpu_id, gpu_class.size) for gpu_class in request.gpu.named),
        spec,
        [sorted(sources.secrets.items()), sorted(sources.logins), str(sources.bucket)],
    ]
