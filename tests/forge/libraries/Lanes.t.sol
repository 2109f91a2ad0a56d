// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import {Lanes} from "contracts/libraries/Lanes.sol";

import "../support/Vm.sol";

contract LanesTest {
    using Lanes for Lanes.Set;

    bytes20 private constant CLASS = bytes20(uint160(1));

    Lanes.Set private set;
    uint256[][4] private expected;

    /// @dev Each byte names an entry, which leaves its lane if it is in one and joins one if not.
    function testFuzz_LanesBehaveAsPlainLists(bytes32 steps) public {
        for (uint256 i = 0; i < steps.length; ++i) {
            uint32 entry = type(uint32).max - uint8(steps[i]) % 6;
            uint8 lane = uint8(steps[i]) < 192 ? 0 : uint8(steps[i]) % 4;
            if (_forget(entry)) {
                set.remove(entry);
            } else {
                set.push(CLASS, lane, entry);
                expected[lane].push(entry);
            }
            for (lane = 0; lane < 4; ++lane) {
                _assertLane(lane);
            }
        }
    }

    function _forget(uint32 entry) private returns (bool found) {
        for (uint256 lane = 0; lane < 4 && !found; ++lane) {
            uint256[] storage list = expected[lane];
            for (uint256 i = 0; i < list.length; ++i) {
                if (found) list[i - 1] = list[i];
                else found = list[i] == entry;
            }
            if (found) list.pop();
        }
    }

    function _assertLane(uint8 lane) private view {
        (uint32 entry, uint32 last) = Lanes.endsOf(set.ends[CLASS], lane);
        uint256[] storage list = expected[lane];
        for (uint256 i = 0; i < list.length; ++i) {
            vm.assertEq(entry, list[i], "an entry");
            entry = set.links[entry].next;
        }
        vm.assertEq(entry, 0, "what follows the last entry");
        if (list.length != 0) vm.assertEq(last, list[list.length - 1], "the last entry");
    }
}
