"""Turning an image's tag into its digest."""

from collections.abc import Callable, Mapping

import httpx

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.images import Image, Login, parse_image
from gpuyard_protocol.wire.registry import RegistryDownError, Repository


class ImageResolver:
    """`pinned` has each name that has been resolved, with its answer."""

    def __init__(self, http: Callable[[], httpx.Client], pinned: Mapping[str, str]) -> None:
        self._http = http
        self.pinned = dict(pinned)

    def pin(self, name: str, logins: Mapping[str, Login]) -> str:
        """One that has a digest is taken as it is, so it serves where only providers reach the registry."""
        if not name or (image := parse_image(name)).is_pinned:
            return name
        if name not in self.pinned:
            try:
                digest = Repository(self._http(), image, logins.get(image.registry)).digest()
            except RegistryDownError as error:
                raise InputError(f"{error} Check the name, or give it as NAME@sha256:DIGEST.") from None
            self.pinned[name] = str(Image(image.repository, digest))
        return self.pinned[name]
