// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import {Ownable, Ownable2Step} from "@openzeppelin/contracts/access/Ownable2Step.sol";

import {IGate} from "./interfaces/IGate.sol";

/// @title A gate that admits the members that its owner names, to list and to submit.
contract MemberGate is IGate, Ownable2Step {
    event MemberSet(address indexed account, bool admitted);

    mapping(address account => bool) public isMember;

    /// @dev The deployer is the owner and the first member.
    constructor() Ownable(msg.sender) {
        setMember(msg.sender, true);
    }

    function setMember(address account, bool admitted) public onlyOwner {
        isMember[account] = admitted;
        emit MemberSet(account, admitted);
    }

    /// @inheritdoc IGate
    function mayList(address provider) external view returns (bool) {
        return isMember[provider];
    }

    /// @inheritdoc IGate
    function maySubmit(address client) external view returns (bool) {
        return isMember[client];
    }
}
