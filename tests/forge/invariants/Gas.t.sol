// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import "../support/MarketTest.sol";

/// @dev Fills a market's lanes with clusters and tasks that fit nothing, so matching has to look past all of them.
contract Crowd {
    uint256 private constant GPU = 7;
    uint256 private constant SIZE = 2;

    IMarket public immutable market = deployMarket(address(0), address(0));

    function grow(uint256 count) public {
        // Eight ids fill a slot of a list. Listing costs more when it opens a slot, however long the list is.
        count = 8 * (1 + count % 2);
        vm.deal(address(this), 100 * STAKE);
        market.deposit{value: 100 * STAKE}(address(this), 100 * STAKE);
        Order[] memory orders = new Order[](1);
        (orders[0].trainImage, orders[0].gpuId, orders[0].clusterSize) = ("train", GPU, SIZE);
        for (uint256 i = 0; i < count; ++i) {
            market.listCluster(GPU, SIZE, 0, 1, true);
            market.listCluster(GPU, SIZE, 2, 1, true);
            market.listCluster(GPU, SIZE, type(uint64).max, 24 hours, true);
            orders[0].terms = Terms(0, 48 hours, 24 hours, 0, 0, false);
            market.submit(orders);
            orders[0].terms = Terms(1, 48 hours, 24 hours, 0, 0, false);
            market.submit(orders);
            orders[0].terms = Terms(1, 1 hours, 24 hours, 0, 0, false);
            market.submit(orders);
        }
    }
}

/// @title The sixth invariant: no call's gas grows with the number of clusters or tasks.
/// @dev Two markets start alike, with more in each lane than matching looks at. Only one grows.
contract GasInvariant is MarketTest {
    Crowd private small;
    Crowd private growing;

    uint256[] private used;

    function setUp() public override {
        vm.warp(GENESIS);
        (small, growing) = (new Crowd(), new Crowd());
        small.grow(0);
        growing.grow(0);
    }

    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(growing);
    }

    /// forge-config: default.invariant.runs = 1
    /// forge-config: default.invariant.depth = 20
    function invariant_6_GasDoesNotGrowWithTheMarket() public {
        uint256[] memory before = _gasOfEachCall(small);
        uint256[] memory grown = _gasOfEachCall(growing);
        for (uint256 i = 0; i < before.length; ++i) {
            // Less than one more read of storage.
            vm.assertLe(grown[i], before[i] + 2000, "a call's gas");
        }
    }

    function _gasOfEachCall(Crowd crowd) private returns (uint256[] memory gas) {
        uint256 snapshot = vm.snapshotState();
        market = crowd.market();
        _fund(CLIENT, FUNDS);
        _fund(PROVIDER, 2 * STAKE);
        (uint256 task, uint256 cluster) = (market.getNumberOfTasks(), market.getNumberOfClusters());
        Order memory order = _order(2, 0, false);

        _measure(PROVIDER, abi.encodeCall(market.listCluster, (GPU, SIZE, PRICE, LONGEST, true)));
        _measure(CLIENT, abi.encodeCall(market.submit, (_orders(order))));
        _measure(CLIENT, abi.encodeCall(market.extend, (task, 1)));
        _pass(START_WINDOW + 1);
        _measure(STRANGER, abi.encodeCall(market.expire, (task)));
        _measure(PROVIDER, abi.encodeCall(market.claim, (task + 1, cluster)));
        _measure(PROVIDER, abi.encodeCall(market.setMode, (cluster, ClusterMode.Open)));
        Update[] memory updates = new Update[](1);
        updates[0] = _update(task + 1, Reason.Declined);
        _measure(PROVIDER, abi.encodeCall(market.report, (updates)));
        _measure(CLIENT, abi.encodeCall(market.cancel, (task)));
        _measure(CLIENT, abi.encodeCall(market.registerTaskWithConditions, ("data", "train", GPU, SIZE)));
        _measure(PROVIDER, abi.encodeCall(market.setOffer, (cluster, PRICE, LIMIT)));
        _measure(PROVIDER, abi.encodeCall(market.setMode, (cluster, ClusterMode.Retired)));
        _measure(PROVIDER, abi.encodeCall(market.registerCluster, (GPU, SIZE)));
        _measure(PROVIDER, abi.encodeCall(market.updateStatus, (market.getCluster(cluster + 1).taskIndex, 4)));
        gas = used;
        vm.revertToState(snapshot);
    }

    function _measure(address caller, bytes memory call) private {
        address target = address(market);
        vm.prank(caller);
        uint256 gas = gasleft();
        (bool done, bytes memory why) = target.call(call);
        gas -= gasleft();
        vm.assertTrue(done, string(why));
        used.push(gas);
    }
}
