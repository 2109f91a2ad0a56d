"""A place in an S3 bucket."""

import re
from dataclasses import dataclass

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote


@dataclass(frozen=True)
class BucketPath:
    bucket: str
    key: str

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.bucket, f"{self.key.removesuffix('/')}/{name}" if self.key else name)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


def parse_bucket_path(text: str) -> BucketPath:
    match = re.fullmatch(r"[sS]3://([\w.-]{3,255})(?:/(.{0,800}))?", text.strip(), re.ASCII)
    if not (match and text.strip().isprintable()):
        shown = "That" if "@" in text else quote(text)
        raise InputError(f"{shown} is not a place in a bucket. Write it like s3://team/folder/.")
    return BucketPath(match[1], match[2] or "")
