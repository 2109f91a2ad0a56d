"""Tars as an engine or a stranger could write them."""

import io
import tarfile


def entry(name, content=b"", **attributes):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(content), **attributes}.items():
        setattr(info, key, value)
    return info, content


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=target)


def tar_of(*entries):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return whole.getvalue()
