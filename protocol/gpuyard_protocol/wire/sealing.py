"""Bytes that only chosen keys can read, and only in the place that they were made for.

A new key encrypts the content with ChaCha20-Poly1305, and goes to each reader by HPKE (RFC 9180). An envelope
is base64 of: its version, the number of readers, each one's HPKE message, and the content.
"""

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.account import Account

_VERSION = 2
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_INFO = b"gpuyard seal v2"
_NONCE = bytes(12)  # Each key encrypts once.
_LAYOUTS = {1: (34, 52), 2: (2, 80)}  # The sizes of the head, which ends with the count, and of a slot.
_PADDED_TO = 128  # So that the chain does not show a password's length.
# A profile has no field for a version. X25519 ignores the top bit of a key (RFC 7748), so that bit says that
# its owner reads version 2 of specs and envelopes.
_READS_VERSION_2 = 1 << 255


class SealError(InputError):
    """The sealed part is damaged, or was made for another job."""


class NotAReaderError(SealError):
    """The sealed part may be sound, but it is not for this key."""


def encryption_key(account: Account) -> str:
    """The public half, as a profile has it. It comes from the account's key, so there is no other to lose."""
    return _marked(_private_key(account).public_key().public_bytes_raw(), True).hex()


@lru_cache(maxsize=4096)
def reads_version_2(key: str) -> bool:
    """Whether an envelope can be made for this key, and its owner could read it."""
    try:
        _SUITE.encrypt(b"", _public_key(key))
    except ValueError:
        return False
    return bool(int.from_bytes(bytes.fromhex(key), "little") & _READS_VERSION_2)


def seal(content: bytes, readers: Sequence[str], bound_to: bytes) -> str:
    """`content` is text, and spaces at its end are lost."""
    key = ChaCha20Poly1305.generate_key()
    slots = [_SUITE.encrypt(key, _public_key(reader), _INFO) for reader in readers]
    head = bytes([_VERSION, len(slots)]) + b"".join(slots)
    content += b" " * (-len(content) % _PADDED_TO)
    return base64.b64encode(head + ChaCha20Poly1305(key).encrypt(_NONCE, content, head + bound_to)).decode()


def unseal(text: str, account: Account, bound_to: bytes) -> bytes:
    with suppress(ValueError, LookupError):
        envelope = base64.b64decode(text, validate=True)
        start, size = _LAYOUTS[envelope[0]]
        end = start + size * envelope[start - 1]
        slots, private = [envelope[at : at + size] for at in range(start, end, size)], _private_key(account)
        keys = list(_keys(slots, private) if envelope[0] > 1 else _version_1_keys(envelope, slots, private))
        if not keys:
            raise NotAReaderError("The sealed part is not sealed to this key.")
        with suppress(InvalidTag):
            cipher = ChaCha20Poly1305(keys[0])
            return cipher.decrypt(_NONCE, envelope[end:], envelope[:end] + bound_to).rstrip(b" ")
    raise SealError("The sealed part is damaged, or was made for another client, market or job.")


def _keys(slots: Sequence[bytes], private: X25519PrivateKey) -> Iterator[bytes]:
    for slot in slots:
        with suppress(InvalidTag, ValueError):
            yield _SUITE.decrypt(slot, private, _INFO)


def _version_1_keys(envelope: bytes, slots: Sequence[bytes], private: X25519PrivateKey) -> Iterator[bytes]:
    """Its head has a one-time X25519 key, and a slot four bytes of the reader's key and the wrapped one."""
    once = envelope[1:33]
    shared = private.exchange(X25519PublicKey.from_public_bytes(once))
    for marked in (False, True):  # The sender took our key as the profile had it then.
        own = _marked(private.public_key().public_bytes_raw(), marked)
        wrapper = ChaCha20Poly1305(_derive(shared, b"gpuyard seal v1" + once + own))
        for slot in slots:
            with suppress(InvalidTag):
                yield wrapper.decrypt(_NONCE, slot[4:], None)


def _marked(key: bytes, marked: bool) -> bytes:
    number = int.from_bytes(key, "little") & ~_READS_VERSION_2
    return (number | _READS_VERSION_2 * marked).to_bytes(32, "little")


def _public_key(key: str) -> X25519PublicKey:
    return X25519PublicKey.from_public_bytes(_marked(bytes.fromhex(key), False))


def _private_key(account: Account) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(account.key, b"gpuyard encryption key v1"))


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=purpose).derive(secret)
