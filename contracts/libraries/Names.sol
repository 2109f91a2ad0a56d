// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

/// @title Short printable strings, each stored once and known by a 32-bit id.
/// @dev A name is the code of a contract of its own, at 200 gas a byte where storage costs 690. Its id is the
/// nonce that created that contract, so the user of this library must create no other. Id 0 is the empty name.
library Names {
    struct Table {
        mapping(bytes32 hash => uint32 id) ids;
    }

    error NameTooLong(uint256 length, uint256 limit);
    error NameNotPrintable();
    error NameNotStored();

    uint256 internal constant MAX_LENGTH = 512;
    uint256 private constant EACH_BYTE = type(uint256).max / 0xff;

    /// @dev Init code that returns all that follows its first 11 bytes. The 12th is STOP, so a name never runs.
    bytes12 private constant DEPLOYER = hex"600b380380600b5f395ff300";

    /// @param count How many names there are. The caller keeps it, in a slot that it writes anyway.
    /// @return id `count + 1` if the name is new.
    function intern(Table storage table, string memory name, uint32 count) internal returns (uint32 id) {
        uint256 length = bytes(name).length;
        if (length == 0) return 0;
        require(length <= MAX_LENGTH, NameTooLong(length, MAX_LENGTH));

        bytes32 hash = keccak256(bytes(name));
        id = table.ids[hash];
        if (id != 0) return id;

        require(isPrintable(bytes(name)), NameNotPrintable());
        id = table.ids[hash] = count + 1;
        bytes memory initCode = bytes.concat(DEPLOYER, bytes(name));
        address created;
        assembly ("memory-safe") {
            created := create(0, add(initCode, 32), mload(initCode))
        }
        require(created == location(id), NameNotStored());
    }

    function read(uint32 id) internal view returns (string memory name) {
        if (id == 0) return "";
        address source = location(id);
        name = new string(source.code.length - 1);
        assembly ("memory-safe") {
            extcodecopy(source, add(name, 32), 1, mload(name))
        }
    }

    /// @dev The address that CREATE gives at this nonce: the hash of the RLP list (creator, nonce).
    function location(uint32 id) internal view returns (address) {
        uint256 nonce = id;
        uint256 size = 1;
        if (id >= 0x80) {
            uint256 digits = id > 0xffffff ? 4 : id > 0xffff ? 3 : id > 0xff ? 2 : 1;
            nonce |= (0x80 + digits) << (8 * digits);
            size += digits;
        }
        bytes memory list = abi.encodePacked(uint8(0xd5 + size), hex"94", address(this), nonce << (256 - 8 * size));
        assembly ("memory-safe") {
            mstore(list, add(22, size))
        }
        return address(uint160(uint256(keccak256(list))));
    }

    /// @dev Whether every byte is from 0x20 to 0x7e, judged 32 bytes at a time: any other byte has its top bit
    /// set after subtracting 0x20 or after adding 1, or had it set before.
    function isPrintable(bytes memory text) internal pure returns (bool) {
        bytes memory padded = bytes.concat(text, bytes32(EACH_BYTE * 0x20));
        uint256 flags = 0;
        for (uint256 offset = 0; offset < text.length; offset += 32) {
            uint256 word;
            assembly ("memory-safe") {
                word := mload(add(add(padded, 32), offset))
            }
            unchecked {
                flags |= word | (word - EACH_BYTE * 0x20) | (word + EACH_BYTE);
            }
        }
        return flags & (EACH_BYTE * 0x80) == 0;
    }
}
