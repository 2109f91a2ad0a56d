// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import "../support/MarketTest.sol";

contract CancelTest is MarketTest {
    function testFuzz_Cancel_BeforeTheFirstUpdateIsFree(bool assigned, uint256 time) public {
        if (assigned) _list(PROVIDER);
        _submit(_order(1, 0, true));
        _pass(bound(time, 0, START_WINDOW));
        _cancel(0);
        _assertReason(0, Reason.Cancelled);
        _assertPaid(0);
    }

    function testFuzz_Cancel_StopsTheMeterAndWinsOverAFinish(uint256 time, uint256 delay) public {
        (time, delay) = (bound(time, 1, LIMIT), bound(delay, GRACE - 1, GRACE + 1));
        _run(_order(1, 0, false));
        _pass(time);
        _cancel(0);
        _refuses(IScheduler.AlreadyCancelled.selector, uint256(0));
        _cancel(0);
        _pass(delay);
        _end(0, Reason.Finished);
        _assertReason(0, Reason.Cancelled);
        _assertPaid(delay <= GRACE ? time * PRICE : 0);
    }

    function test_AnUnansweredCancelIsLostAndNotRetried() public {
        _run(_order(1, 0, true));
        _pass(10);
        _cancel(0);
        _pass(10);
        _beat(0);
        _pass(GRACE - 9);
        market.expire(0);
        _assertReason(0, Reason.Lost);
        _assertPaid(0);
    }

    function test_CancelFollowsAJobToItsRetry() public {
        _run(_order(1, 0, false));
        _end(0, Reason.ProviderFailed);
        _cancel(0);
        _assertReason(1, Reason.Cancelled);
        _refuses(IScheduler.TaskAlreadyEnded.selector, 1);
        _cancel(0);
        _assertPaid(0);
    }

    function testFuzz_OnlyItsClientCancelsOrExtendsAJob(address caller) public {
        _run(_order());
        _refusesCaller(caller, CLIENT);
        market.cancel(0);
        _refusesCaller(caller, CLIENT);
        market.extend(0, 1);
    }
}

contract ExtendTest is MarketTest {
    function testFuzz_Extend_UpToTheClustersLongest(uint256 extra) public {
        extra = bound(extra, 0, LONGEST - LIMIT + 1);
        _run(_order());
        bool allowed = extra != 0 && LIMIT + extra <= LONGEST;
        if (extra == 0) _refuses(IScheduler.ZeroDuration.selector);
        else if (!allowed) _refuses(IScheduler.TimeLimitTooLong.selector, LONGEST + 1, LONGEST);
        _extend(extra);
        uint256 limit = allowed ? LIMIT + extra : LIMIT;
        _assertSpent(limit * MAX_PRICE);
        _pass(LONGEST);
        _end(0, Reason.TimeLimit);
        _assertPaid(limit * PRICE);
    }

    function test_Extend_NeedsATaskThatStillRuns() public {
        _submit(_order());
        _refuses(IScheduler.TaskNotRunning.selector, uint256(0));
        _extend(1);
        _list(PROVIDER);
        _updateStatus(0, 2);
        _pass(LIMIT - 1);
        _extend(1);
        _pass(2);
        _refuses(IScheduler.TaskNotRunning.selector, uint256(0));
        _extend(1);
    }

    function test_Extend_NotAfterACancel() public {
        _run(_order());
        _cancel(0);
        _refuses(IScheduler.AlreadyCancelled.selector, uint256(0));
        _extend(1);
    }

    function _extend(uint256 extra) private {
        vm.prank(CLIENT);
        market.extend(0, uint24(extra));
    }
}

contract ExpireTest is MarketTest {
    function testFuzz_Expire_Unmatched(uint24 wait) public {
        Order memory order = _order(1, 0, false);
        order.terms.maxWait = wait == 0 ? 1 : wait;
        _submit(order);
        _expireJustAfter(GENESIS + order.terms.maxWait, Reason.Unmatched);
        _assertPaid(0);
    }

    function testFuzz_Expire_NoShow(uint256 wait) public {
        _submit(_order(0, MIN_HEARTBEAT, true));
        _pass(bound(wait, 0, WAIT));
        _list(PROVIDER);
        uint256 deadline = block.timestamp + START_WINDOW;
        _pass(1);
        _beat(0);
        _expireJustAfter(deadline, Reason.NoShow);
        _assertPenalised(0);
    }

    function testFuzz_Expire_Lost(uint256 beat, uint256 interval, bool resumable) public {
        (beat, interval) = (bound(beat, 0, LIMIT), bound(interval, MIN_HEARTBEAT, LIMIT));
        _run(_order(0, uint16(interval), resumable));
        _pass(beat);
        _beat(0);
        _expireJustAfter(GENESIS + (beat + interval < LIMIT ? beat + interval : LIMIT) + GRACE, Reason.Lost);
        _assertPenalised(resumable ? beat * PRICE : 0);
    }

    function _expireJustAfter(uint256 deadline, Reason reason) private {
        vm.warp(deadline);
        _refuses(IScheduler.TaskNotOverdue.selector, 0, deadline);
        market.expire(0);
        _pass(1);
        market.expire(0);
        _assertReason(0, reason);
        _refuses(IScheduler.TaskAlreadyEnded.selector, uint256(0));
        market.expire(0);
    }

    function _assertPenalised(uint256 pay) private {
        _assertPaid(pay);
        _assertMode(0, ClusterMode.Paused);
        _setMode(0, ClusterMode.Retired);
        vm.assertEq(market.getBalance(PROVIDER), pay + STAKE - PENALTY, "what is left of the stake");
    }
}
