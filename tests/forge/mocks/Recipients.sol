// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

contract Refuser {
    receive() external payable {
        revert("refused");
    }
}

/// @dev Makes one call the next time that it is paid, and keeps the outcome instead of reverting.
contract Reenterer {
    address private _target;
    bytes private _call;

    bool public succeeded;
    bytes public answer;

    function arm(address target, bytes calldata call) external {
        (_target, _call, succeeded, answer) = (target, call, false, "");
    }

    receive() external payable {
        address target = _target;
        if (target == address(0)) return;
        _target = address(0);
        (succeeded, answer) = target.call(_call);
    }
}
