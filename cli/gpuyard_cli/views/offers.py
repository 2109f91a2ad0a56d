"""How commands show the clusters that are for rent."""

from collections.abc import Sequence
from dataclasses import asdict

from gpuyard_cli.support.terminal import show_json, show_table
from gpuyard_protocol.model.offers import Offer, offer_of
from gpuyard_protocol.model.types import Cluster
from gpuyard_protocol.model.units import Currency, format_duration


def show_clusters(clusters: Sequence[Cluster], currency: Currency, as_json: bool) -> None:
    show_offers([offer_of(cluster) for cluster in clusters], currency, as_json)


def show_offers(offers: Sequence[Offer], currency: Currency, as_json: bool) -> None:
    if as_json:
        show_json([_json(offer) for offer in offers])
    elif offers:
        headings = ("cluster", "gpu", "price", "longest", "state", "provider")
        show_table(headings, [_row(offer, currency) for offer in offers])


def _json(offer: Offer) -> dict[str, object]:
    fields = {name: value for name, value in asdict(offer).items() if name != "busy"}
    return fields | {"price_per_second": str(offer.price_per_second)}


def _row(offer: Offer, currency: Currency) -> tuple[object, ...]:
    return (
        offer.cluster,
        f"{offer.gpu}:{offer.size}",
        currency.format_price(offer.price_per_second),
        format_duration(offer.longest_task),
        "busy" if offer.busy else "idle" if offer.available else offer.mode,
        offer.provider,
    )
