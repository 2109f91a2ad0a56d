import pytest

from gpuyard._placement import obstacle, place
from gpuyard._request import check_request
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.types import ClusterMode, GpuClass, Rules, Terms
from gpuyard_protocol.model.units import Currency
from support.snapshots import CLIENT, H200, cluster


def need(rules=None, **request):
    return check_request({"image": "train", "gpu": "h200", **request}, rules or Rules(), Currency())


def order(clusters, **request):
    return place(need(**request), {GpuClass(H200, 1): clusters})


def test_the_default_terms():
    assert order([]).terms == Terms(0, 6 * 3600, 24 * 3600, retries=3, heartbeat=1800, resumable=False)
    assert need(Rules(min_heartbeat=7200)).terms.heartbeat == 7200


def test_the_dearest_preferred_cluster_sets_the_price_and_an_absurd_one_is_not_preferred():
    placed = order(
        [cluster(0, price=30), cluster(1, price=10), cluster(2, price=31), cluster(3, price=10**9)]
    )
    assert (placed.preferred_clusters, placed.terms.max_price) == ((1, 0), 30)


def test_a_dear_idle_cluster_does_not_raise_the_price_over_a_cheap_busy_one():
    placed = order([cluster(0, price=10, task=4), cluster(1, price=10**9)])
    assert (placed.preferred_clusters, placed.terms.max_price) == ((), 10)


def test_a_paused_free_cluster_does_not_hold_the_price_at_zero():
    assert order([cluster(0, mode=ClusterMode.PAUSED), cluster(1, price=10)]).terms.max_price == 10


def test_a_given_price_is_kept_and_filters():
    placed = order([cluster(0, price=101), cluster(1, price=100)], max_price="360000e-18")
    assert (placed.preferred_clusters, placed.terms.max_price) == ((1,), 100)


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"providers": [CLIENT]}, "None of those providers"),
        ({"time_limit": "2d"}, "longer than 1d"),
        ({"max_price": "0"}, "asks 3.6 ETH/h"),
    ],
)
def test_a_job_that_must_wait_is_told_why(request_, words):
    assert words in obstacle(need(**request_), [cluster(0, price=10**15)], Currency())


@pytest.mark.parametrize(
    "request_",
    [{"retries": 8}, {"retries": True}, {"heartbeat": "1s"}, {"heartbeat": "1d"}, {"resumable": "no"}],
)
def test_terms_that_the_contract_would_refuse_are_named_first(request_):
    with pytest.raises(InputError, match=next(iter(request_))):
        need(**request_)
