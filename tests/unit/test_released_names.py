"""Every Python name, argument, command and flag of the release still exists.

The sample is what `python THIS_FILE` prints with the release's packages on the path.
"""

import dataclasses
import inspect
from pathlib import Path

import typer

import gpuyard
from gpuyard_cli import main

SAMPLE = Path(__file__).parents[1] / "data/released-names.txt"


def arguments(name, function):
    """One that may be given by position must also keep its place."""
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.name != "self":
            yield f"{name} argument {place} {parameter.name}"
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name} argument {parameter.name}"


def sdk_names():
    for name in gpuyard.__all__:
        if inspect.isfunction(found := getattr(gpuyard, name)):
            yield from arguments(name, found)
        elif inspect.isclass(found):
            yield name
            if issubclass(found, gpuyard.Error):
                yield from (f"{name} is {base.__name__}" for base in found.__mro__[1:-3])
            if dataclasses.is_dataclass(found):
                yield from (f"{name}.{field.name}" for field in dataclasses.fields(found))
            for member, value in vars(found).items():
                if not member.startswith("_"):
                    path = f"{name}.{member}"
                    yield from arguments(path, value) if inspect.isfunction(value) else [path]
    yield from (f"JobRequest.{key}" for key in gpuyard.JobRequest.__annotations__)


def command_names(path, command):
    yield path
    positional = [param for param in command.params if param.param_type_name == "argument"]
    yield from (f"{path} argument {place}" for place in range(1, len(positional) + 1))
    for param in command.params:
        if param not in positional:
            value = "" if param.is_flag else " VALUE"
            yield from (f"{path} {flag}{value}" for flag in (*param.opts, *param.secondary_opts))
    for name, child in getattr(command, "commands", {}).items():
        yield from command_names(f"{path} {name}", child)


def names(app):
    return {*sdk_names(), *command_names("gpuyard", typer.main.get_command(app))}


def test_each_name_of_the_release_still_exists():
    released = set(SAMPLE.read_text().splitlines())
    assert {"Job.wait argument 1 timeout", "gpuyard run --gpu VALUE"} < released
    assert released - names(main.build_app()) == set()


if __name__ == "__main__":
    print(*sorted(names(vars(main)["app"])), sep="\n")
