"""Undoing the compression that a server applies unasked, to get the file that a browser would save."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from gpuyard_protocol.model.text import quote
from gpuyard_protocol.wire.archive import CHUNK
from gpuyard_provider.transfer.http import RefusedError

_WHO = "the data's server"
_GZIP_MAGIC = b"\x1f\x8b"


def decode(download: Path, encoding: str, name: str, on_growth: Callable[[int], None]) -> None:
    """Replaces the file. `on_growth` may raise."""
    if encoding in ("gzip", "x-gzip"):
        chunks = _gunzipped(download)
    elif encoding == "deflate":
        chunks = _inflated(download)
    elif encoding in ("br", "zstd", "compress"):
        raise RefusedError(_WHO, f"sends it in the encoding {quote(encoding)}, which was not asked for")
    else:  # A browser ignores a word that it does not know, such as "utf-8".
        return
    decoded = download.with_stem("decoded")
    try:
        with decoded.open("w+b") as file:
            for chunk in chunks:
                on_growth(file.tell() + len(chunk))
                file.write(chunk)
                # Some servers say this of every .gz file, whose own compression must stay.
                if file.tell() == len(chunk) and name.endswith((".gz", ".tgz")) and chunk[:2] != _GZIP_MAGIC:
                    return
        decoded.replace(download)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise RefusedError(_WHO, f"sends damaged {encoding} data") from None
    finally:
        decoded.unlink(missing_ok=True)


def _gunzipped(source: Path) -> Iterator[bytes]:
    with gzip.open(source) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def _inflated(source: Path) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    with source.open("rb") as file:
        while not inflater.eof:
            given = inflater.unconsumed_tail or file.read(CHUNK)
            if not ((chunk := inflater.decompress(given, CHUNK)) or given or inflater.eof):
                raise EOFError
            yield chunk
