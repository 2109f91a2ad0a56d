// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

/// @title First-in, first-out lists, four to a class, that an entry can leave from any place.
/// @dev Entries are numbers above zero. Zero means none.
library Lanes {
    struct Link {
        bytes20 class;
        uint32 previous;
        uint32 next;
        uint8 lane;
    }

    /// @dev A class's eight ends share one slot: lane n has its first entry in bits 64n and up, then its last.
    struct Set {
        mapping(bytes20 class => uint256) ends;
        mapping(uint32 entry => Link) links;
    }

    uint8 internal constant COUNT = 4;

    function push(Set storage set, bytes20 class, uint8 lane, uint32 entry) internal {
        (uint32 first, uint32 last) = endsOf(set.ends[class], lane);
        if (first == 0) (first, last) = (entry, 0);
        else set.links[last].next = entry;
        set.links[entry] = Link(class, last, 0, lane);
        _setEnds(set, class, lane, first, entry);
    }

    /// @dev Two fields go stale on purpose. The first entry's `previous` would cost a write to another slot.
    /// An empty lane's last entry keeps the slot from becoming zero, which costs 20,000 gas to undo.
    function remove(Set storage set, uint32 entry) internal {
        Link memory link = set.links[entry];
        (uint32 first, uint32 last) = endsOf(set.ends[link.class], link.lane);
        if (entry == first) {
            first = link.next;
        } else {
            set.links[link.previous].next = link.next;
            if (entry == last) last = link.previous;
            else set.links[link.next].previous = link.previous;
        }
        _setEnds(set, link.class, link.lane, first, last);
    }

    /// @dev Walks a lane's first two entries, and then `last` unless that is zero.
    /// @param step How many entries the walk has passed before `entry`.
    function sampleAfter(Set storage set, uint32 entry, uint32 last, uint256 step) internal view returns (uint32) {
        if (entry == last) return 0;
        return step == 0 ? set.links[entry].next : last;
    }

    /// @dev `last` means nothing when `first` is zero.
    function endsOf(uint256 ends, uint8 lane) internal pure returns (uint32 first, uint32 last) {
        ends >>= uint256(lane) << 6;
        return (uint32(ends), uint32(ends >> 32));
    }

    function _setEnds(Set storage set, bytes20 class, uint8 lane, uint32 first, uint32 last) private {
        uint256 shift = uint256(lane) << 6;
        uint256 others = set.ends[class] & ~(uint256(type(uint64).max) << shift);
        set.ends[class] = others | (uint256(last) << 32 | first) << shift;
    }
}
