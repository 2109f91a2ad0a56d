import re

from eth_utils.address import to_checksum_address

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote

ZERO_ADDRESS = "0x" + "0" * 40


def parse_address(text: str) -> str:
    """The checksummed form. Mixed case must be the right checksum, as that is what catches a typo."""
    match = re.fullmatch(r"(?:0[xX])?([0-9a-fA-F]{40})", text.strip())
    if not match:
        # A private key pasted in the wrong place must not be echoed.
        shown = "That" if len(text) > 60 else quote(text)
        raise InputError(f"{shown} is not an address. An address is 0x and 40 hex digits.")
    digits = match[1]
    address: str = to_checksum_address("0x" + digits.lower())
    if digits not in (digits.lower(), digits.upper(), address[2:]):
        raise InputError(f"The address 0x{digits} fails its checksum. Look for a typo.")
    return address
