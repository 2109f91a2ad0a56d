"""`python -m gpuyard_cli`, as service units start it."""

from gpuyard_cli.main import main

main()
