import pytest
import typer
from typer.core import TyperOption

from gpuyard import InputError
from gpuyard_cli.main import app, execute
from gpuyard_cli.support.job_flags import JobFlags

ROOT = typer.main.get_command(app)


def commands(command):
    for one in command.commands.values():
        yield from commands(one) if hasattr(one, "commands") else [one]


def test_no_flag_of_any_command_takes_the_last_of_two_values():
    flags = [
        (command, option.opts[0])
        for command in commands(ROOT)
        for option in command.params
        if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
    ]
    assert len(flags) > 100
    for command, flag in flags:
        with pytest.raises(InputError, match=f"{flag} is given twice"):
            command.make_context("gpuyard", [flag, "1", f"{flag}=2"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--data model --data reviews", "--data is given twice"),
        ("--private --public", "--public or --private, not both"),
        ("-e A=1 --env A=2", "--env sets 'A' twice"),
    ],
)
def test_run_stops_before_it_looks_for_a_market(words, said, capsys):
    assert execute(["run", *words.split()]) == 2
    assert said in capsys.readouterr().err


def test_the_same_value_a_flag_that_repeats_and_the_jobs_own_flags_pass():
    words = "-y --yes --gpu cpu --gpu cpu -e A=1 -e A=1 --include a --include b -- x --gpu 1 --gpu 2"
    given = ROOT.commands["run"].make_context("gpuyard", words.split()).params
    flags = JobFlags(**{name: given[name] for name in JobFlags.__annotations__})
    request = flags.over({"include": ["c"], "env": {"A": "0"}})
    assert (request["gpu"], request["env"], request["include"]) == ("cpu", {"A": "1"}, ["c", "a", "b"])
