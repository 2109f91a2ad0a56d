"""What `run` and `sweep` say of a job before they spend anything on it."""

from gpuyard._request.request import PUBLIC_NOTICE
from gpuyard._submit.inputs import Supplies
from gpuyard._submit.quote import Prepared
from gpuyard_cli.support.terminal import Money, confirm, report, show_json, tell
from gpuyard_cli.views.inputs import inputs_json, show_inputs
from gpuyard_cli.views.ranking import ranking_json, show_ranking
from gpuyard_protocol.model.gpus import format_gpu
from gpuyard_protocol.model.units import Currency, format_duration, format_size


def show_quote(job: Prepared, copies: int, currency: Currency, as_json: bool, supplies: Supplies) -> None:
    order, spec = job.orders[0], job.need.spec
    price = max(one.terms.max_price for one in job.orders)
    facts: dict[str, object] = {
        "jobs": copies * len(job.orders),
        "gpu": format_gpu(order.gpu_class),
        "image": order.train_image,
        "data_image": order.data_image or None,
        "sealed": job.need.is_sealed and not job.need.public,
    }
    providers = [provider for one in job.orders for provider in one.allowed_providers]
    sizes = {"code_size": spec.code and spec.code.size, "data_size": spec.data and spec.data.size}
    if spec.data and spec.data.kind == "listing":
        sizes["data_size"] = None
    most = Money(copies * job.escrow, currency)
    if as_json:
        facts |= sizes | {"providers": providers, "max_price_per_second": str(price)}
        facts |= {
            "time_limit": order.terms.time_limit,
            "max_cost": str(most.amount),
            "obstacle": job.obstacle,
        }
        show_json(facts | {"clusters": ranking_json(job.ranking)} | inputs_json(supplies, job.need))
        return
    facts |= {name: format_size(size) if size else None for name, size in sizes.items()}
    facts["sealed"] = "to you and to these providers" if facts["sealed"] else None
    facts |= {"providers": ", ".join(providers) or None, "max_price": currency.format_price(price)}
    facts |= {"time_limit": format_duration(order.terms.time_limit), "max_cost": f"{most}, plus gas"}
    report(facts, as_json)
    show_inputs(supplies, job.need)
    show_ranking(job.ranking, currency)
    _warn(job)
    if job.need.is_exposed:
        tell(PUBLIC_NOTICE)
    tell("Nothing was sent.")


def agree(job: Prepared, copies: int, currency: Currency, yes: bool) -> None:
    """Returns only if the user agrees to the cost, and to any providers that we chose to read the secrets."""
    _warn(job)
    questions, terms, count = [], job.orders[0].terms, copies * len(job.orders)
    if job.need.is_exposed:
        questions.append(PUBLIC_NOTICE)
    if job.proposed:
        listed = "".join(f"\n  {provider}" for provider in job.proposed)
        tell(f"These providers rank best. --provider names others.{listed}")
        questions.append("They will be able to read the job's secrets, logins and bucket URLs.")
    if job.escrow:
        price = currency.format_price(max(one.terms.max_price for one in job.orders))
        who = "This job costs" if count == 1 else f"These {count} jobs cost"
        rate = f"{price} for {format_duration(terms.time_limit)}{'' if count == 1 else ' each'}"
        questions.append(f"{who} at most {currency.format(copies * job.escrow, 6)} ({rate}), plus gas.")
    if questions:
        confirm("\n".join(questions), yes)


def _warn(job: Prepared) -> None:
    need = job.need
    if job.obstacle:
        tell(f"{job.obstacle} The job will wait.")
    if need.spec.uploads and not need.has_bucket:
        size = format_size(sum(one.size for one in need.spec.uploads))
        tell(
            f"With no bucket, this machine sends the job its files ({size}) when it gets a provider, "
            "and again for a retry. Stay until then."
        )
    if need.terms.resumable and not need.has_bucket:
        tell(
            "A resumable job pays for a failed attempt, for the sake of its checkpoint. With no bucket that "
            "stays on its provider, from which you can fetch it. A retry elsewhere starts without it."
        )
