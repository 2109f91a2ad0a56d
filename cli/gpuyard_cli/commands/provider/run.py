from gpuyard_cli.options import ProviderConfig
from gpuyard_cli.terminal import start_service_log


def run(config: ProviderConfig = None) -> None:
    """Run the daemon. Jobs outlive it."""
    from gpuyard_provider.daemon import run_daemon
    from gpuyard_provider.provider import Provider

    start_service_log()
    with Provider(config) as provider:
        run_daemon(provider)
