"""From a prepared job to orders whose specs are ready for the chain."""

import secrets
import time
from dataclasses import replace

from gpuyard._io.bucket import write_manifest
from gpuyard._session import Session
from gpuyard._submit.inputs import Supplies
from gpuyard._submit.quote import Prepared
from gpuyard._track.channels import BUCKET_BINDING
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.spec import Spec, encode_spec
from gpuyard_protocol.model.types import Order
from gpuyard_protocol.wire.sealed_specs import Binding, Sealed, seal_spec
from gpuyard_protocol.wire.sealing import encryption_key, seal

_LARGEST_TRANSACTION = 110 * 1024  # Nodes take 128 KB at most.


def final_orders(session: Session, job: Prepared, supplies: Supplies) -> list[Order]:
    orders, count = [], len(job.orders)
    for number, order in enumerate(job.orders):
        spec = job.need.spec.model_copy(update={"replica": (number, count)}) if count > 1 else job.need.spec
        if job.need.is_sealed:
            spec = _sealed(session, job, order, spec, supplies)
        orders.append(replace(order, spec=encode_spec(spec)))
    if sum(len(order.spec) for order in orders) > _LARGEST_TRANSACTION:
        raise InputError(
            "The replicas do not fit in one transaction. Use fewer, or a shorter command and env."
        )
    return orders


def _sealed(session: Session, job: Prepared, order: Order, spec: Spec, supplies: Supplies) -> Spec:
    sources, account, manifest_url = job.need.sources, session.account, None
    if sources.bucket:
        folder = (
            sources.bucket / f"jobs/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(6)}"
        )
        inputs = {
            one.digest: supplies.in_bucket(sources.bucket, one, "code" if one is spec.code else "data")
            for one in spec.uploads
        }
        manifest_url = write_manifest(session.s3, folder, order.terms.retries + 1, inputs)
        own_note = seal(str(folder).encode(), [encryption_key(account)], BUCKET_BINDING)
        spec = spec.model_copy(update={"bucket": own_note})
    content = Sealed(
        secrets=dict(sources.secrets),
        logins=dict(sources.logins),
        manifest_url=manifest_url,
        screen=session.screen,
    )
    readers = [encryption_key(account), *(job.keys[provider] for provider in order.allowed_providers)]
    binding = Binding(session.reader.market, account.address, order.data_image, order.train_image)
    return seal_spec(spec, content, readers, binding, public=job.need.public)
