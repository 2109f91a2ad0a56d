"""A flag for each key of a job file."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote

if TYPE_CHECKING:
    from gpuyard import JobRequest


def _flag(metavar: str, about: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=about)


Text = str | None
Several = list[str] | None


@dataclass(frozen=True)
class JobFlags:
    gpu: Annotated[Text, _flag("NAME[:N]", 'Such as H100:8, "RTX 4090", H100,A100, 24GB.., any or cpu.')]
    image: Annotated[Text, _flag("IMAGE", "The train image.  [default: the framework's preset]")]
    workdir: Annotated[Text, _flag("DIR", "Local code, which becomes /code. Less keys and ignored files.")]
    include: Annotated[Several, _flag("PATTERN", "Send files that would be left out. May be repeated.")]
    shell: Annotated[Text, _flag("NAME", "Runs the setup and the command.  [default: bash, or else sh]")]
    setup: Annotated[Text, _flag("TEXT", "Shell commands to run before the command.")]
    command: Annotated[Text, _flag("TEXT", "A shell command, in place of one after `--`.")]
    entrypoint: Annotated[Several, _flag("WORD", "Replaces the image's. May be repeated.")]
    data: Annotated[Text, _flag("SOURCE", "A folder, an s3:// path or a URL, which becomes /data.")]
    data_image: Annotated[Text, _flag("IMAGE", "Runs first, and fills /data.")]
    data_command: Annotated[Text, _flag("TEXT", "A shell command for the data image.")]
    env: Annotated[Several, _flag("K=V", "A variable. May be repeated.", "--env", "-e")]
    secrets: Annotated[Several, _flag("NAME", "A variable of yours, sealed. May be repeated.", "--secret")]
    env_file: Annotated[Text, _flag("FILE", "Where else secrets have their values.  [default: .env]")]
    registry_login: Annotated[Several, _flag("HOST", "Seal your login for this registry into the job.")]
    bucket: Annotated[Text, _flag("URL", "An s3:// path for inputs, logs, checkpoints and the result.")]
    checkpoint_every: Annotated[Text, _flag("T", "How often /checkpoint goes to the bucket.  [default: 10m]")]
    resumable: Annotated[
        bool | None, typer.Option("--resumable/--no-resumable", help="It goes on from checkpoints.")
    ]
    name: Annotated[Text, _flag("TEXT", "What `gpuyard jobs` calls it.")]
    framework: Annotated[Text, _flag("NAME", "Such as pytorch.")]
    task_type: Annotated[Text, _flag("NAME", "Such as text-generation.")]
    model: Annotated[Text, _flag("NAME", "The model that it trains.")]
    memory: Annotated[Text, _flag("SIZE", "The least host memory that it needs, such as 64GB.")]
    disk: Annotated[Text, _flag("SIZE", "The least disk that it needs.")]
    public: Annotated[
        bool | None, typer.Option("--public/--private", help="Put the command and env on chain in clear.")
    ]
    providers: Annotated[
        Several, _flag("ADDRESS", "Allow only this provider. May be repeated.", "--provider")
    ]
    replicas: Annotated[int | None, _flag("N", "Run it on so many providers, and compare the results.")]
    max_price: Annotated[Text, _flag("P", "Per hour, in whole coins.  [default: from the offers]")]
    time_limit: Annotated[Text, _flag("T", "The longest that it may run.  [default: 6h]")]
    max_wait: Annotated[Text, _flag("T", "The longest that it may queue.  [default: 24h]")]
    retries: Annotated[int | None, _flag("N", "More attempts, if a provider fails it.  [default: 3]")]
    heartbeat: Annotated[Text, _flag("T", "How often its provider must answer.  [default: 30m]")]

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value not in (None, [])}

    def over(self, request: "JobRequest") -> "JobRequest":
        """A flag wins over the file. Variables, secrets and patterns add to the file's."""
        merged = dict(request) | self.given()
        merged["env"] = {**(request.get("env") or {}), **_variables(self.env or [])} or None
        merged["secrets"] = [*(request.get("secrets") or []), *(self.secrets or [])]
        merged["include"] = [*(request.get("include") or []), *(self.include or [])]
        return cast("JobRequest", merged)


def _variables(given: list[str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for name, equals, value in (one.partition("=") for one in given):
        if not equals:
            raise InputError(
                f"--env {quote(name)} has no value. Write it like --env LR=0.001, or use --secret."
            )
        if env.setdefault(name, value) != value:
            raise InputError(f"--env sets {quote(name)} twice. Keep one.")
    return env
