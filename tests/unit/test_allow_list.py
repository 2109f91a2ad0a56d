from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from eth_account import Account

from gpuyard._placement.advice import Advice
from gpuyard._placement.allow_list import allowed_providers
from gpuyard._placement.orders import order_for
from gpuyard._placement.ranking import rank
from gpuyard._request.parsing import parse_request
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.types import ClusterMode, Profile, Rules
from gpuyard_protocol.model.units import Currency
from gpuyard_protocol.wire.sealing import encryption_key
from support.snapshots import cluster

KEY = encryption_key(Account.from_key(bytes([1]) * 32))
CURRENT = Profile("https://127.0.0.1:1", "00" * 32, KEY)
OLD = Profile("https://127.0.0.1:1", "00" * 32, f"{KEY[:-2]}{int(KEY[-2:], 16) & 127:02x}")
PLAIN = None


def address(number):
    return f"0x{number:040d}"


def allowed(profiles, *, unreachable=(), clusters=None, seed=0, temporary=False, **settings):
    """Provider n has the nth profile, and asks a little more than the one before it."""
    request = parse_request({"image": "train", "gpu": "h200", **settings}, Rules(), Currency())
    request = replace(request, has_temporary_keys=temporary)
    listed = [
        cluster(number, provider=address(number), **{"price": 100 + number} | (clusters or {}))
        for number in range(len(profiles))
    ]
    by_address = {address(number): profile for number, profile in enumerate(profiles)}
    advice = Advice(profiles=by_address, unreachable=frozenset(map(address, unreachable)))
    ranking = rank(request, listed, advice, Currency())
    return [
        int(provider[2:])
        for provider in allowed_providers(request, order_for(request, ranking), ranking, advice, Random(seed))
    ]


@pytest.mark.parametrize(
    ("request_", "count"),
    [
        ({}, 0),
        ({"framework": "jax", "memory": "1GB"}, 0),
        ({"command": "x", "public": True}, 0),
        ({"name": "x"}, 4),
        ({"command": "x"}, 4),
        ({"env": {"A": "1"}, "retries": 7}, 8),
        ({"secrets": {"A": "1"}}, 3),
        ({"secrets": {"A": "1"}, "public": True}, 3),
    ],
)
def test_a_job_that_can_start_is_sealed_to_the_few_best_and_one_of_images_to_nobody(request_, count):
    assert allowed([CURRENT] * 20, **request_) == list(range(count))


def test_jobs_that_must_wait_are_spread_over_all_who_could_take_them():
    chosen = [
        allowed([CURRENT] * 30, clusters={"task": 1, "price": 5}, command="x", seed=seed)
        for seed in range(60)
    ]
    counts = Counter(provider for providers in chosen for provider in providers)
    assert ({len(providers) for providers in chosen}, counts[0], len(counts)) == ({8}, 60, 30)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, []),
        ({"command": "x"}, [2]),
        ({"command": "x", "public": True}, [1, 2]),
        ({"command": "x", "public": True, "shell": "zsh"}, [2]),
        ({"command": "x", "providers": [address(number) for number in range(3)]}, [2]),
    ],
)
def test_a_provider_that_would_not_read_the_job_is_kept_from_it(request_, expected):
    assert allowed([PLAIN, OLD, CURRENT], **request_) == expected


@pytest.mark.parametrize(
    ("profiles", "request_", "words"),
    [
        ([], {}, "Nobody lists h200"),
        ([OLD], {}, "too old"),
        ([OLD, CURRENT], {"providers": [address(0)]}, "too old"),
        ([PLAIN], {}, "no key to seal to"),
    ],
)
def test_with_nobody_to_seal_to_there_is_a_message_before_paying(profiles, request_, words):
    with pytest.raises(InputError, match=words):
        allowed(profiles, command="x", **request_)


def test_a_job_that_no_cluster_fits_yet_waits_for_those_of_its_class():
    assert allowed([OLD, CURRENT, CURRENT], command="x", max_price="0") == [1, 2]


def test_a_gateway_that_does_not_answer_matters_unless_the_job_has_a_bucket():
    assert allowed([CURRENT] * 2, unreachable=[0]) == [1]
    assert allowed([CURRENT] * 2, unreachable=[0], bucket="s3://team") == [0, 1]


def test_a_bucket_whose_keys_expire_is_not_a_job_s_only_way_out():
    profiles = [replace(CURRENT, gateway_url=""), CURRENT, CURRENT]
    assert allowed(profiles, unreachable=[1], bucket="s3://team") == [0, 1, 2]
    assert allowed(profiles, unreachable=[1], bucket="s3://team", temporary=True) == [2]


def test_a_job_waits_for_a_daemon_that_is_off_only_if_no_other_answers():
    paused = {"clusters": {"mode": ClusterMode.PAUSED}, "command": "x"}
    assert allowed([CURRENT], unreachable=[0], **paused) == [0]
    assert allowed([CURRENT] * 2, unreachable=[0], **paused) == [1]
