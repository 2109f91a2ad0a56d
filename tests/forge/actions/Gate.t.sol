// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import "../support/MarketTest.sol";

contract GateTest is MarketTest {
    function testFuzz_SetMember_IsTheOwnersAlone(address account, bool admitted) public {
        gate.setMember(account, admitted);
        vm.assertTrue(gate.mayList(account) == admitted && gate.maySubmit(account) == admitted, "the gate's answers");
        _refuses(IMemberGate.OwnableUnauthorizedAccount.selector, STRANGER);
        vm.prank(STRANGER);
        gate.setMember(account, !admitted);
    }

    function test_AStrangerCanNeitherListNorSubmit() public {
        _fund(STRANGER, FUNDS);
        _refusesStranger();
        market.listCluster(GPU, SIZE, PRICE, LONGEST, false);
        _refusesStranger();
        market.submit(_orders(_order()));
        _refusesStranger();
        market.registerTaskWithConditions("", "train", GPU, SIZE);
    }

    function testFuzz_Evict_PausesOnlyARevokedProvider(address caller) public {
        _run(_order());
        _refuses(IScheduler.StillAdmitted.selector, PROVIDER);
        market.evict(0);
        gate.setMember(PROVIDER, false);
        vm.prank(caller);
        market.evict(0);
        _submit(_order());
        _end(0, Reason.Finished);
        _assertOn(1, NONE);
        _refuses(IScheduler.NotAdmitted.selector, PROVIDER);
        _setMode(0, ClusterMode.Open);
        _refuses(IScheduler.NotAdmitted.selector, PROVIDER);
        _claim(1, 0);
        _setMode(0, ClusterMode.Retired);
        market.evict(0);
        _assertMode(0, ClusterMode.Retired);
    }

    function _refusesStranger() private {
        _refuses(IScheduler.NotAdmitted.selector, STRANGER);
        vm.prank(STRANGER);
    }
}
