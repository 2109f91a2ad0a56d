// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import "./support/MarketTest.sol";

/// @title Ways to cheat that must fail.
contract AttacksTest is MarketTest {
    function testFuzz_BillingMoreTimeThanHasPassed(uint256 time, uint256 reason, bool resumable) public {
        time = bound(time, 0, LIMIT - 1);
        _run(_order(0, 0, resumable));
        vm.prank(PROVIDER);
        market.setOffer(0, type(uint64).max, LONGEST);
        _pass(time);
        _beat(0);
        _end(0, Reason(bound(reason, uint256(Reason.Finished), uint256(Reason.ProviderFailed))));
        _end(0, Reason.TimeLimit);
        _pass(LIMIT);
        _end(0, Reason.TimeLimit);
        vm.assertLe(market.getBalance(PROVIDER), time * PRICE, "the pay");
        _assertSpent(market.getBalance(PROVIDER));
    }

    function test_AThiefWithTheDaemonsKeyReachingEarnings() public {
        _run(_order());
        vm.prank(PROVIDER);
        market.setPayout(PROVIDER, PAYOUT);

        _refusesCaller(PROVIDER, PAYOUT);
        market.setPayout(PROVIDER, STRANGER);
        _pass(100);
        _end(0, Reason.Finished);
        _setMode(0, ClusterMode.Retired);
        _refuses(IMarket.InsufficientBalance.selector, 0, 1);
        vm.prank(PROVIDER);
        market.withdraw(STRANGER, 1);
        // Nor can the thief spend them, on a stake or on a job for an accomplice.
        _refuses(IMarket.InsufficientBalance.selector, 0, STAKE);
        vm.prank(PROVIDER);
        market.registerCluster(GPU, SIZE);
        _refuses(IMarket.InsufficientBalance.selector, 0, ESCROW);
        vm.prank(PROVIDER);
        market.submit(_orders(_order()));
        vm.assertEq(market.getBalance(PAYOUT), 100 * PRICE + STAKE, "earnings and stake");
    }

    function testFuzz_GainingFromAnothersPenalty(bool started, bool byClient) public {
        _list(PROVIDER);
        _submit(_order());
        if (started) _updateStatus(0, 1);
        _pass(LIMIT + GRACE + 1);
        vm.prank(byClient ? CLIENT : STRANGER);
        market.expire(0);
        _setMode(0, ClusterMode.Retired);

        _assertSpent(0);
        vm.assertEq(market.getBalance(STRANGER) + STRANGER.balance + CLIENT.balance, 0, "the caller's gain");
        vm.assertEq(market.getBalance(address(this)), 0, "the deployer's gain");
        vm.assertEq(address(market).balance - FUNDS - market.getBalance(PROVIDER), PENALTY, "what nobody can take");
    }

    function testFuzz_StarvingACoreClientWithClustersThatDoNotFit(uint8 crowd) public {
        for (uint256 i = 0; i < 2; ++i) {
            for (uint256 j = 0; j < 3 + crowd % 4; ++j) {
                _list(RIVAL, 1, 24 hours, true);
                _list(RIVAL, 0, 24 hours - 1, true);
            }
            if (i == 0) _registerCluster(PROVIDER);
        }
        vm.assertEq(market.getTask(_registerTask()).provider, PROVIDER, "the core task's provider");
    }

    function testFuzz_StarvingACoreProviderWithTasksThatDoNotFit(uint8 crowd) public {
        uint256 core;
        for (uint256 i = 0; i < 2; ++i) {
            for (uint256 j = 0; j < 3 + crowd % 4; ++j) {
                _submit(_only(RIVAL, _free(24 hours, 24 hours)));
                _submit(_free(24 hours + 1, 24 hours));
                _submit(_free(24 hours, 1));
            }
            if (i == 0) core = _registerTask();
        }
        _pass(2);
        _assertOn(core, _registerCluster(PROVIDER));
    }

    function testFuzz_StarvingACoreClientBehindOverdueTasks(uint8 crowd) public {
        uint256 overdue = 2 + crowd % 5;
        for (uint256 i = 0; i < overdue; ++i) {
            _registerTask();
        }
        _pass(24 hours + 1);
        uint256 victim = _registerTask();
        _registerTask();
        _registerCluster(PROVIDER);
        // A newcomer is always there to be taken instead, but each turn clears one overdue task.
        for (uint256 turn = 2; turn < overdue; ++turn) {
            _registerTask();
            _updateStatus(market.getCluster(0).taskIndex, 4);
        }
        _assertOn(victim, 0);
        _assertReason(0, Reason.Unmatched);
    }

    function testFuzz_AnUpdateFromBeforeAReorgSettlingAnotherTask(uint256 difference) public {
        _list(PROVIDER);
        _list(PROVIDER);
        _fund(RIVAL, ESCROW);
        uint256 fork = vm.snapshotState();
        _submit(_order());
        Update memory stale = _update(0, Reason.Finished);
        vm.revertToState(fork);

        difference %= 5;
        Order memory order = _order();
        if (difference == 0) order.spec = "{}";
        if (difference == 1) order.trainImage = "other";
        if (difference == 2) order.dataImage = "other";
        if (difference == 3) _setMode(0, ClusterMode.Paused);
        vm.prank(difference == 4 ? RIVAL : CLIENT);
        market.submit(_orders(order));
        _pass(100);
        vm.expectEmit(address(market));
        emit IScheduler.UpdateSkipped(0);
        _report(PROVIDER, stale);
        _assertStatus(0, Status.Scheduling);
    }

    function testFuzz_OneCancelRevertingAProvidersBatch(uint256 cancelled, bool started) public {
        cancelled %= 3;
        Update[] memory batch = new Update[](4);
        for (uint256 i = 0; i < 3; ++i) {
            _list(PROVIDER);
            batch[i + 1] = _update(_submit(_order()), Reason.Finished);
            if (started) _updateStatus(i, 1);
        }
        // Cut to 32 bits, this index would be that of task 0.
        batch[0] = _update(0, Reason.ProviderFailed);
        batch[0].taskIndex = 2 ** 32;
        _cancel(cancelled);
        _pass(10);
        vm.prank(PROVIDER);
        market.report(batch);
        for (uint256 i = 0; i < 3; ++i) {
            _assertReason(i, i == cancelled ? Reason.Cancelled : Reason.Finished);
        }
        _assertPaid(2 * 10 * PRICE);
    }

    function _free(uint24 timeLimit, uint24 maxWait) private pure returns (Order memory order) {
        order = _order();
        order.terms = Terms(0, timeLimit, maxWait, 0, 0, false);
    }
}
