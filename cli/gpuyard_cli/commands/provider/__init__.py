"""`gpuyard provider`: renting out a machine."""

from gpuyard_cli.commands.provider.init import init
from gpuyard_cli.commands.provider.register import register
from gpuyard_cli.commands.provider.run import run
from gpuyard_cli.groups import group

app = group("Rent out this machine.", init, register, run)
