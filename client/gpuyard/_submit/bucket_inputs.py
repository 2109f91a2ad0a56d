"""A job's inputs in a bucket: listing data that is there, and uploading what is not."""

from pathlib import Path

from gpuyard._io.channel import NothingThereError
from gpuyard._io.input_cache import InputCache
from gpuyard._io.s3 import S3
from gpuyard._progress import Progress
from gpuyard._request.bucket_path import BucketPath
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.spec import Input
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.wire.archive import MAX_ENTRIES, is_plain_name
from gpuyard_protocol.wire.bucket import ListedFile


class BucketInputs:
    def __init__(self, s3: S3, cache: InputCache, progress: Progress) -> None:
        self._s3 = s3
        self._cache = cache
        self._progress = progress
        self._checked: set[str] = set()
        self._uploaded: set[BucketPath] = set()

    def check(self, place: BucketPath) -> None:
        if place.bucket not in self._checked:
            try:
                self._s3.check(place)
            except NothingThereError:
                raise InputError(f"There is no bucket {place.bucket}.") from None
            self._checked.add(place.bucket)

    def upload(self, bucket: BucketPath, packed: Input, label: str) -> BucketPath:
        """Does nothing if it is there already. Returns its place."""
        place = bucket / f"inputs/{packed.digest}"
        if place not in self._uploaded and not any(
            item["Size"] == packed.size for item in self._s3.objects(place)
        ):
            if (source := self._cache.find(packed.digest)) is None:
                raise InputError(f"The packed {label} is no longer on this machine.")
            with self._progress(f"Uploading the {label}", packed.size) as advance:
                self._s3.upload(place, source, advance)
        self._uploaded.add(place)
        return place

    def write_listing(self, place: BucketPath, target: Path) -> None:
        """The provider reads the files from the bucket itself, so they never pass through this machine."""
        folder, count = (place / "").key, 0
        with target.open("w", encoding="utf-8") as lines:
            for item in self._s3.objects(place):
                key = item["Key"]
                if key.endswith("/") or not (key == place.key or key.startswith(folder)):
                    continue
                name = key.rpartition("/")[2] if key == place.key else key.removeprefix(folder)
                if not is_plain_name(name):
                    raise InputError(f"The object {quote(key)} cannot be a file.")
                if (count := count + 1) > MAX_ENTRIES:
                    raise InputError(f"{place} has over {MAX_ENTRIES} files. Pack them into fewer.")
                url = self._s3.presign("get", BucketPath(place.bucket, key))
                listed = ListedFile(name=name, size=item["Size"], etag=item["ETag"], url=url)
                print(listed.model_dump_json(), file=lines)
        if not count:
            raise InputError(f"There is nothing at {place}.")
