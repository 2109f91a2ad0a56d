// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import "../support/MarketTest.sol";

contract ListingTest is MarketTest {
    function testFuzz_ListCluster(uint256 gpuId, uint256 size, uint64 price, uint24 longest, bool open) public {
        (size, longest) = (size == 0 ? 1 : size, longest == 0 ? 1 : longest);
        _fund(PROVIDER, STAKE + 5);
        vm.expectEmit(address(market));
        emit IScheduler.RegisterCluster(PROVIDER, 0, gpuId, size);
        vm.prank(PROVIDER);
        market.listCluster(gpuId, size, price, longest, open);

        ClusterMode mode = open ? ClusterMode.Open : ClusterMode.Paused;
        ClusterView memory expected = ClusterView(PROVIDER, gpuId, size, mode, price, longest, STAKE, NONE);
        vm.assertEq(abi.encode(market.getCluster(0)), abi.encode(expected), "the cluster");
        vm.assertEq(market.getBalance(PROVIDER), 5, "what the stake left");
    }

    function testFuzz_ListingNeedsTheWholeStake(uint256 funds) public {
        funds = bound(funds, 0, STAKE - 1);
        _fund(PROVIDER, funds);
        _refuses(IMarket.InsufficientBalance.selector, funds, STAKE);
        vm.prank(PROVIDER);
        market.registerCluster(GPU, SIZE);
    }

    function test_ListingNeedsASizeAndALongestTask() public {
        _fund(PROVIDER, STAKE);
        _refuses(IScheduler.ZeroClusterSize.selector);
        vm.prank(PROVIDER);
        market.registerCluster(GPU, 0);
        _refuses(IScheduler.ZeroDuration.selector);
        vm.prank(PROVIDER);
        market.listCluster(GPU, SIZE, PRICE, 0, true);
    }

    function testFuzz_RegisterCluster_IsFreeAndOwesNoHeartbeats(uint16 heartbeat) public {
        _registerCluster(PROVIDER);
        _submit(_order(0, uint16(bound(heartbeat, MIN_HEARTBEAT, LIMIT - 1)), false));
        _updateStatus(0, 2);
        vm.assertEq(market.getCluster(0).longestTask, 24 hours, "the longest task");
        vm.assertEq(market.getTask(0).deadline, GENESIS + LIMIT + GRACE, "the deadline");
        _pass(100);
        _updateStatus(0, 4);
        _assertPaid(0);
    }

    function testFuzz_SetOffer_LeavesTheTaskInHandAlone(uint64 price, uint24 longest) public {
        longest = longest == 0 ? 1 : longest;
        _run(_order());
        vm.prank(PROVIDER);
        market.setOffer(0, price, longest);
        vm.prank(CLIENT);
        market.extend(0, LONGEST - LIMIT);
        _pass(100);
        _end(0, Reason.Finished);
        _assertPaid(100 * PRICE);
        vm.assertEq(market.getCluster(0).price, price, "the new price");
    }

    function testFuzz_OnlyItsProviderChangesACluster(address caller) public {
        _list(PROVIDER);
        _refusesCaller(caller, PROVIDER);
        market.setOffer(0, 0, 1);
        _refusesCaller(caller, PROVIDER);
        market.setMode(0, ClusterMode.Retired);
    }

    function testFuzz_SetMode_APausedClusterIsGivenNothing(uint256 wait) public {
        _list(PROVIDER);
        _setMode(0, ClusterMode.Paused);
        _submit(_order());
        _assertOn(0, NONE);
        wait = bound(wait, WAIT - 2, WAIT + 2);
        _pass(wait);
        _setMode(0, ClusterMode.Open);
        _assertOn(0, wait <= WAIT ? 0 : NONE);
    }

    function test_RetiringNeedsAnIdleClusterAndIsFinal() public {
        _run(_order());
        _refuses(IScheduler.ClusterBusy.selector, uint256(0));
        _setMode(0, ClusterMode.Retired);
        _end(0, Reason.Finished);
        _setMode(0, ClusterMode.Retired);
        vm.assertEq(market.getBalance(PROVIDER), STAKE, "the stake");
        _refuses(IScheduler.ClusterRetired.selector, uint256(0));
        _setMode(0, ClusterMode.Retired);
    }

    function test_APenaltyIsMadeGoodBeforeTheNextTask() public {
        _noShow();
        _submit(_order());
        _refuses(IMarket.InsufficientBalance.selector, 0, PENALTY);
        _setMode(0, ClusterMode.Open);
        _refuses(IMarket.InsufficientBalance.selector, 0, PENALTY);
        _claim(1, 0);
        _fund(PROVIDER, PENALTY);
        _setMode(0, ClusterMode.Open);
        vm.assertEq(market.getCluster(0).stake, STAKE, "the stake");
        vm.assertEq(market.getBalance(PROVIDER), 0, "the balance");
        _assertOn(1, 0);
    }

    function testFuzz_SetPayout(address payout) public {
        vm.assume(payout != address(0) && payout != address(market) && payout != CLIENT);
        _run(_order());
        vm.prank(PROVIDER);
        market.setPayout(PROVIDER, payout);
        vm.assertEq(market.getPayout(PROVIDER), payout, "the payout address");
        _pass(10);
        _end(0, Reason.Finished);
        _setMode(0, ClusterMode.Retired);
        vm.assertEq(market.getBalance(payout), 10 * PRICE + STAKE, "earnings and stake");
        _refuses(IMarket.InvalidRecipient.selector, address(0));
        vm.prank(payout);
        market.setPayout(PROVIDER, address(0));
    }

    function testFuzz_SetProfile(bytes32 certificateHash, bytes32 encryptionKey) public {
        vm.prank(PROVIDER);
        market.setProfile("https://gpu.example:8443", certificateHash, encryptionKey);
        (string memory url, bytes32 hash, bytes32 key) = market.getProfile(PROVIDER);
        vm.assertEq(url, "https://gpu.example:8443", "the URL");
        vm.assertEq(abi.encode(hash, key), abi.encode(certificateHash, encryptionKey), "the keys");
    }
}
