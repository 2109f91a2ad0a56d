"""The client's own access to its buckets, with the keys that any AWS tool would find. They never leave."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuyard._io.channel import DownError, NothingThereError
from gpuyard._progress import Advance
from gpuyard._request.bucket_path import BucketPath
from gpuyard_protocol.errors import GatewayError
from gpuyard_protocol.wire.archive import CHUNK
from gpuyard_protocol.wire.bucket import URL_SECONDS

log = logging.getLogger("gpuyard")


class S3:
    def __init__(self) -> None:
        self._clients: dict[str, Any] = {}

    @property
    def keys_are_temporary(self) -> bool:
        """Presigned URLs expire with such keys, so a job needs a gateway as its second way out."""
        return bool((keys := self._session.get_credentials()) and keys.token)

    def check(self, place: BucketPath) -> None:
        with self._using(place) as client:
            client.head_bucket(Bucket=place.bucket)

    def presign(self, action: str, place: BucketPath) -> str:
        with self._using(place) as client:
            return str(client.generate_presigned_url(f"{action}_object", _named(place), URL_SECONDS))

    def objects(self, place: BucketPath) -> Iterator[dict[str, Any]]:
        """All whose key starts with that of `place`."""
        with self._using(place) as client:
            for page in client.get_paginator("list_objects_v2").paginate(
                Bucket=place.bucket, Prefix=place.key
            ):
                yield from page.get("Contents", ())

    def write(self, place: BucketPath, content: bytes) -> None:
        with self._using(place) as client:
            client.put_object(**_named(place), Body=content)

    def upload(self, place: BucketPath, source: Path, advance: Advance) -> None:
        from boto3.s3.transfer import TransferConfig

        with self._using(place) as client:
            client.upload_file(
                str(source),
                place.bucket,
                place.key,
                Callback=advance,
                Config=TransferConfig(max_concurrency=4),
            )

    def chunks(self, place: BucketPath, start: int = 0) -> Iterator[bytes]:
        with self._using(place) as client:
            span = {"Range": f"bytes={start}-"} if start else {}
            try:
                body = client.get_object(**_named(place), **span)["Body"]
            except client.exceptions.ClientError as error:
                if _status(error) == 416:
                    return
                raise
            with closing(body):
                yield from body.iter_chunks(CHUNK)

    @cached_property
    def _session(self) -> Any:
        import boto3

        session = boto3.Session()
        if (keys := session.get_credentials()) and keys.token:
            log.warning(
                "Your bucket keys are temporary. Once they expire, only a job's provider has its new files."
            )
        return session

    def _client(self, bucket: str) -> Any:
        """In the bucket's own region, as a presigned URL cannot follow a redirect to it."""
        from botocore.config import Config
        from botocore.exceptions import ClientError

        if bucket not in self._clients:
            config = Config(
                signature_version="s3v4",
                connect_timeout=10,
                retries={"mode": "standard"},
                # Many S3 servers know none of the newer checksums, and we have digests of our own.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            )
            client = self._session.client("s3", config=config)
            try:
                answer = client.head_bucket(Bucket=bucket)
            except ClientError as error:
                answer = error.response
            region = answer["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region")
            self._clients[bucket] = self._session.client("s3", region, config=config) if region else client
        return self._clients[bucket]

    @contextmanager
    def _using(self, place: BucketPath) -> Iterator[Any]:
        from boto3.exceptions import Boto3Error
        from botocore import exceptions
        from urllib3.exceptions import HTTPError

        try:
            yield self._client(place.bucket)
        except exceptions.ClientError as error:
            if _status(error) == 404:
                raise NothingThereError(f"There is nothing at {place}.") from None
            kind = DownError if _status(error) >= 429 else GatewayError
            raise kind(
                f"{place} answers {error.response['Error'].get('Code')}. Check your bucket keys."
            ) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            HTTPError,
        ):
            raise DownError(f"{place} does not answer. If it is not at AWS, set AWS_ENDPOINT_URL.") from None
        except exceptions.NoCredentialsError:
            raise GatewayError(
                f"{place} needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        except (exceptions.BotoCoreError, Boto3Error, ValueError) as error:
            raise GatewayError(f"Cannot use {place}: {error}") from None


def _named(place: BucketPath) -> dict[str, str]:
    return {"Bucket": place.bucket, "Key": place.key}


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"].get("HTTPStatusCode", 500))
