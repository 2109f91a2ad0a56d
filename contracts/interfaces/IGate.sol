// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

/// @title Says who may take part in a market.
/// @dev The Scheduler never asks it when a task ends or money is withdrawn.
interface IGate {
    /// @notice Asked when a provider lists, opens or claims for a cluster.
    function mayList(address provider) external view returns (bool);

    function maySubmit(address client) external view returns (bool);
}
