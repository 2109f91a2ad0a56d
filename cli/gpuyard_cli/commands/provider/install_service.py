from pathlib import Path
from typing import Annotated

import typer

from gpuyard_cli.support.options import ProviderConfig
from gpuyard_cli.support.terminal import show, tell
from gpuyard_protocol.errors import Error


def install_service(
    config: ProviderConfig = None,
    folder: Annotated[Path, typer.Option("--dir", metavar="D", help="Where systemd's units are.")] = Path(
        "/etc/systemd/system"
    ),
    only_print: Annotated[bool, typer.Option("--print", help="Print the unit, and write nothing.")] = False,
) -> None:
    """Write a systemd unit that keeps the daemon running."""
    import shlex
    import sys

    from gpuyard_provider.admin.systemd import password_environment, unit_name, unit_text
    from gpuyard_provider.config import provider_files

    files = provider_files(config)
    text, unit = unit_text(files, files.read_config()), folder / unit_name(files)
    if only_print:
        show(text.rstrip())
        return
    try:
        unit.write_text(text)
    except PermissionError:
        again = [
            sys.executable,
            "-m",
            "gpuyard_cli",
            "provider",
            "install-service",
            "--config",
            str(files.config),
        ]
        raise Error(f"Only root may write {unit}. Run:\nsudo {shlex.join(again)}") from None
    tell(f"Wrote {unit}.")
    if not files.password.exists():
        tell(
            f"Put GPUYARD_PASSWORD=… in {password_environment(files)}, which only you should be able to read."
        )
    tell(f"Start it with `sudo systemctl daemon-reload && sudo systemctl enable --now {unit.name}`.")
