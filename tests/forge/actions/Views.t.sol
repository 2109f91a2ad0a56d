// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import "../support/MarketTest.sol";

contract ViewsTest is MarketTest {
    function test_TheCoreViewsAgree() public {
        _run(_order());
        _list(RIVAL, MAX_PRICE + 1, LONGEST, true);
        _registerTask();
        IMarket.Task[] memory tasks = new IMarket.Task[](2);
        tasks[0] = IMarket.Task(PROVIDER, CLIENT, 0, "data", "train", 2);
        tasks[1] = IMarket.Task(address(0), CLIENT, NONE, "data", "train", 0);
        IMarket.Cluster[] memory clusters = new IMarket.Cluster[](2);
        clusters[0] = IMarket.Cluster(PROVIDER, GPU, SIZE, false);
        clusters[1] = IMarket.Cluster(RIVAL, GPU, SIZE, true);

        vm.assertEq(abi.encode(market.getTasks()), abi.encode(tasks), "getTasks");
        vm.assertEq(abi.encode(market.getClusters()), abi.encode(clusters), "getClusters");
        vm.assertEq(market.getNumberOfClusters(), 2, "getNumberOfClusters");
        vm.assertEq(abi.encode(market.getClusterInfo(1)), abi.encode(clusters[1]), "getClusterInfo");
        (, bytes memory task) = address(market).staticcall(abi.encodeCall(market.tasks, (1)));
        vm.assertEq(task, abi.encode(address(0), CLIENT, NONE, "data", "train", 0), "tasks");
        (, bytes memory cluster) = address(market).staticcall(abi.encodeCall(market.clusters, (1)));
        vm.assertEq(cluster, abi.encode(clusters[1]), "clusters");
    }

    function testFuzz_AnUnknownIndexIsNamed(uint256 index) public {
        _run(_order());
        index = bound(index, 1, NONE - 1);
        _refuses(IScheduler.UnknownTask.selector, index);
        market.getTask(index);
        _refuses(IScheduler.UnknownCluster.selector, index);
        market.getCluster(index);
    }

    function testFuzz_ClustersComeInPages(uint256 offset, uint256 limit) public {
        (offset, limit) = (bound(offset, 0, 5), bound(limit, 0, 5));
        for (uint256 i = 0; i < 4; ++i) {
            _list(PROVIDER);
        }
        uint256[] memory expected = _range(offset, offset + limit, 4);
        vm.assertEq(market.getProviderClusters(PROVIDER, offset, limit), expected, "the provider's page");
        vm.assertEq(market.getClassClusters(GPU, SIZE, offset, limit), expected, "the class's page");
    }

    function testFuzz_WaitingTasksComeInPages(uint256 first, uint256 limit) public {
        (first, limit) = (bound(first, 0, 4), bound(limit, 0, 5));
        for (uint256 i = 0; i < 5; ++i) {
            _registerTask();
        }
        _cancel(4);
        uint256[] memory page = market.getWaitingTasks(GPU, SIZE, 0, first == 0 ? NONE : first - 1, limit);
        vm.assertEq(page, _range(first, first + limit, 4), "the page");
        _refuses(IScheduler.TaskNotWaiting.selector, 4);
        market.getWaitingTasks(GPU, SIZE, 0, 4, limit);
    }

    function _range(uint256 from, uint256 to, uint256 end) private pure returns (uint256[] memory all) {
        if (to > end) to = end;
        all = new uint256[](to > from ? to - from : 0);
        for (uint256 i = 0; i < all.length; ++i) {
            all[i] = from + i;
        }
    }
}
