"""`gpuyard provider doctor`: the checks of a machine, each with its remedy."""

from dataclasses import asdict

import typer

from gpuyard_cli.support.options import Json, ProviderConfig
from gpuyard_cli.support.terminal import show, show_json


def doctor(config: ProviderConfig = None, as_json: Json = False) -> None:
    """Check everything, and say how to mend what is wrong."""
    from gpuyard_provider.admin.doctor import diagnose

    findings = []
    for finding in diagnose(config):
        findings.append(finding)
        if not as_json:
            show(f"{'ok' if finding.ok else 'FAIL':<4}  {finding.check:<9}  {finding.detail}")
    if as_json:
        show_json([asdict(finding) for finding in findings])
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)
