"""What a run's client asked for: its spec, and its sealed part. What was sealed is only ever in memory."""

from dataclasses import dataclass

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.account import Account
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.spec import NewerSpecError, Spec, decode_spec
from gpuyard_protocol.model.types import MarketId, Reason
from gpuyard_protocol.wire.sealed_specs import Binding, Sealed, open_spec
from gpuyard_protocol.wire.sealing import NotAReaderError, SealError
from gpuyard_provider.model.run import Run, RunError


@dataclass(frozen=True)
class Brief:
    encoded: bytes
    spec: Spec
    sealed: Sealed


def read_brief(encoded: bytes, run: Run, market: MarketId, account: Account) -> Brief:
    try:
        binding = Binding(market, run.client, run.data_image, run.train_image)
        return Brief(encoded, *open_spec(decode_spec(encoded), account, binding))
    except NewerSpecError as error:
        raise RunError(Reason.DECLINED, Cause.SPEC_TOO_NEW, str(error)) from None
    except NotAReaderError as error:
        raise RunError(Reason.DECLINED, Cause.SEALED_FOR_OTHERS, str(error)) from None
    except SealError as error:
        raise RunError(Reason.JOB_FAILED, Cause.INVALID_SEAL, str(error)) from None
    except InputError as error:
        raise RunError(Reason.JOB_FAILED, Cause.INVALID_SPEC, str(error)) from None
