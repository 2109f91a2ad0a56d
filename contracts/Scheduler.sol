// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import {Multicall} from "@openzeppelin/contracts/utils/Multicall.sol";

import {
    IScheduler,
    ClusterMode,
    ClusterView,
    Order,
    Reason,
    Status,
    TaskView,
    Terms,
    Update
} from "./interfaces/IScheduler.sol";
import {Lanes} from "./libraries/Lanes.sol";
import {Names} from "./libraries/Names.sol";

/// @title A market that matches container jobs to GPU clusters.
/// @dev The ABI counts tasks and clusters from 0. Storage knows them by an id, which is the index plus one, so
/// that zero can mean none.
contract Scheduler is IScheduler, Multicall {
    using Lanes for Lanes.Set;
    using Names for Names.Table;

    /* THE CORE ABI'S TYPES */

    struct Cluster {
        address provider;
        uint256 gpuId;
        uint256 clusterSize;
        bool available;
    }

    struct Task {
        address provider;
        address client;
        uint256 clusterIndex;
        string dataImage;
        string trainImage;
        uint256 status;
    }

    /* STORAGE */

    /// @dev Two slots, because each costs 22,100 gas. What changes while a task runs is in its cluster.
    struct TaskRecord {
        address client;
        uint32 clusterId;
        uint32 endedAt;
        Reason reason;
        // Second slot.
        uint64 maxPrice;
        uint24 timeLimit;
        bool allowedOnly;
        uint32 dataImage;
        uint32 trainImage;
        bytes4 workHash;
        uint32 submittedAt;
    }

    struct ClusterRecord {
        address provider;
        uint64 price;
        uint24 longestTask;
        // Second slot: the task in hand and the terms that it got. Each task reuses it.
        ClusterMode mode;
        Status status;
        uint32 taskId;
        uint32 since; // The assignment, or the start of idleness.
        uint64 taskPrice;
        // Only views read these.
        uint256 gpuId;
        uint256 clusterSize;
    }

    struct Profile {
        uint32 gatewayUrl;
        bytes32 certificateHash;
        bytes32 encryptionKey;
    }

    uint256 private constant NONE = type(uint256).max;
    uint256 private constant MAX_LIST = 8;
    uint256 private constant MAX_SPEC = 16 * 1024;
    uint24 private constant CORE_DURATION = 24 hours;

    /// @dev An entry's lane is the sum of these. Every pair from the two lanes 0 fits, and the core calls use
    /// only those, so no crowd of other entries can hide one core script from another.
    uint8 private constant CHOOSY = 1;
    uint8 private constant PRICED = 2;

    uint256 public constant VERSION = 1;
    uint256 public immutable deployedAt = block.timestamp;

    uint32 private _taskCount;
    uint32 private _clusterCount;
    mapping(uint32 id => TaskRecord) private _tasks;
    mapping(uint32 id => ClusterRecord) private _clusters;
    mapping(uint32 taskId => mapping(address provider => bool)) private _allowed;
    mapping(address provider => Profile) private _profiles;
    mapping(address provider => uint32[] ids) private _providerClusters;
    mapping(bytes20 class => uint32[] ids) private _classClusters;
    Lanes.Set private _waitingTasks;
    Lanes.Set private _availableClusters;
    Names.Table private _names;

    /* CLUSTERS */

    /// @notice Lists an open cluster that is free of charge and takes tasks of up to 24 hours.
    function registerCluster(uint256 gpuId, uint256 clusterSize) external returns (uint256) {
        return listCluster(gpuId, clusterSize, 0, CORE_DURATION, true);
    }

    /// @inheritdoc IScheduler
    function listCluster(uint256 gpuId, uint256 clusterSize, uint64 price, uint24 longestTask, bool open)
        public
        returns (uint256 clusterIndex)
    {
        bytes20 class = _classOf(gpuId, clusterSize);
        clusterIndex = _clusterCount;
        uint32 id = ++_clusterCount;
        ClusterRecord storage cluster = _clusters[id];
        cluster.provider = msg.sender;
        cluster.mode = ClusterMode.Paused;
        cluster.gpuId = gpuId;
        cluster.clusterSize = clusterSize;
        _availableClusters.links[id].class = class;
        _providerClusters[msg.sender].push(id);
        _classClusters[class].push(id);
        emit RegisterCluster(msg.sender, clusterIndex, gpuId, clusterSize);

        setOffer(clusterIndex, price, longestTask);
        setMode(clusterIndex, open ? ClusterMode.Open : ClusterMode.Paused);
    }

    /// @inheritdoc IScheduler
    function setOffer(uint256 clusterIndex, uint64 price, uint24 longestTask) public {
        (uint32 id, ClusterRecord storage cluster) = _callersCluster(clusterIndex);
        require(longestTask != 0, ZeroDuration());
        _leaveMarket(id);
        cluster.price = price;
        cluster.longestTask = longestTask;
        emit ClusterOfferSet(clusterIndex, price, longestTask);
        _enterMarket(id);
    }

    /// @inheritdoc IScheduler
    function setMode(uint256 clusterIndex, ClusterMode mode) public {
        (uint32 id, ClusterRecord storage cluster) = _callersCluster(clusterIndex);
        if (mode == ClusterMode.Retired) require(cluster.taskId == 0, ClusterBusy(clusterIndex));
        _leaveMarket(id);
        cluster.mode = mode;
        emit ClusterModeSet(clusterIndex, mode);
        _enterMarket(id);
    }

    /// @inheritdoc IScheduler
    function setProfile(string calldata gatewayUrl, bytes32 certificateHash, bytes32 encryptionKey) external {
        _profiles[msg.sender] = Profile(_names.intern(gatewayUrl), certificateHash, encryptionKey);
        emit ProfileSet(msg.sender, gatewayUrl, certificateHash, encryptionKey);
    }

    /* SUBMITTING */

    /// @notice Submits a task for a cluster that is free of charge, with a limit of 24 hours.
    function registerTaskWithConditions(
        string calldata dataImage,
        string calldata trainImage,
        uint256 gpuId,
        uint256 clusterSize
    ) external returns (uint256) {
        Order memory order;
        (order.dataImage, order.trainImage) = (dataImage, trainImage);
        (order.gpuId, order.clusterSize) = (gpuId, clusterSize);
        order.terms.timeLimit = CORE_DURATION;
        _submit(order);
        return _taskCount - 1;
    }

    /// @inheritdoc IScheduler
    function submit(Order[] calldata orders) external returns (uint256 firstTaskIndex) {
        firstTaskIndex = _taskCount;
        for (uint256 i = 0; i < orders.length; ++i) {
            _submit(orders[i]);
        }
    }

    function _submit(Order memory order) private {
        bytes20 class = _classOf(order.gpuId, order.clusterSize);
        Terms memory terms = order.terms;
        require(bytes(order.trainImage).length != 0, EmptyTrainImage());
        require(order.spec.length <= MAX_SPEC, SpecTooLong(order.spec.length, MAX_SPEC));
        require(order.preferredClusters.length <= MAX_LIST, ListTooLong(order.preferredClusters.length, MAX_LIST));
        require(order.allowedProviders.length <= MAX_LIST, ListTooLong(order.allowedProviders.length, MAX_LIST));
        require(terms.timeLimit != 0, ZeroDuration());

        uint32 id = ++_taskCount;
        _tasks[id] = TaskRecord({
            client: msg.sender,
            clusterId: 0,
            endedAt: 0,
            reason: Reason.None,
            maxPrice: terms.maxPrice,
            timeLimit: terms.timeLimit,
            allowedOnly: order.allowedProviders.length != 0,
            dataImage: _names.intern(order.dataImage),
            trainImage: _names.intern(order.trainImage),
            workHash: bytes4(keccak256(abi.encode(order.dataImage, order.trainImage, order.spec))),
            submittedAt: uint32(block.timestamp)
        });
        for (uint256 i = 0; i < order.allowedProviders.length; ++i) {
            _allowed[id][order.allowedProviders[i]] = true;
        }
        emit TaskSubmitted(
            id - 1,
            msg.sender,
            block.timestamp,
            order.gpuId,
            order.clusterSize,
            terms,
            order.allowedProviders,
            order.spec
        );

        uint32 clusterId = _firstPreferred(id, class, order.preferredClusters);
        if (clusterId == 0) clusterId = _longestIdle(id, class);
        if (clusterId == 0) return _enqueue(id, class);
        _leaveMarket(clusterId);
        _assign(id, clusterId, order.dataImage, order.trainImage);
    }

    /* MATCHING */

    /// @inheritdoc IScheduler
    function claim(uint256 taskIndex, uint256 clusterIndex) external {
        (uint32 id, TaskRecord storage task) = _task(taskIndex);
        (uint32 clusterId, ClusterRecord storage cluster) = _callersCluster(clusterIndex);
        require(_isWaiting(task), TaskNotWaiting(taskIndex));
        require(cluster.taskId == 0, ClusterBusy(clusterIndex));
        require(
            _waitingTasks.links[id].class == _availableClusters.links[clusterId].class && _fits(id, clusterId),
            TaskDoesNotFit(taskIndex, clusterIndex)
        );
        _leaveMarket(clusterId);
        _assignWaiting(id, clusterId);
    }

    /// @dev If the cluster is open and idle, it takes a waiting task or joins the available clusters.
    function _enterMarket(uint32 id) private {
        ClusterRecord storage cluster = _clusters[id];
        if (!_isAvailable(cluster)) return;
        bytes20 class = _availableClusters.links[id].class;
        uint32 taskId = _oldestWaiting(id, class);
        if (taskId != 0) return _assignWaiting(taskId, id);
        cluster.since = uint32(block.timestamp);
        _availableClusters.push(class, _lane(cluster.price, cluster.longestTask < CORE_DURATION), id);
    }

    function _leaveMarket(uint32 id) private {
        if (_isAvailable(_clusters[id])) _availableClusters.remove(id);
    }

    function _enqueue(uint32 id, bytes20 class) private {
        TaskRecord storage task = _tasks[id];
        _waitingTasks.push(class, _lane(task.maxPrice, task.allowedOnly || task.timeLimit > CORE_DURATION), id);
    }

    function _assignWaiting(uint32 id, uint32 clusterId) private {
        _waitingTasks.remove(id);
        _assign(id, clusterId, Names.read(_tasks[id].dataImage), Names.read(_tasks[id].trainImage));
    }

    function _assign(uint32 id, uint32 clusterId, string memory dataImage, string memory trainImage) private {
        ClusterRecord storage cluster = _clusters[clusterId];
        uint64 price = cluster.price;
        _tasks[id].clusterId = clusterId;
        cluster.status = Status.Scheduling;
        cluster.taskId = id;
        cluster.since = uint32(block.timestamp);
        cluster.taskPrice = price;
        emit TaskAssigned(id - 1, block.timestamp, clusterId - 1, price);
        emit StartRun(cluster.provider, id - 1, dataImage, trainImage);
    }

    function _firstPreferred(uint32 id, bytes20 class, uint256[] memory indexes) private view returns (uint32) {
        for (uint256 i = 0; i < indexes.length; ++i) {
            if (indexes[i] >= _clusterCount) continue;
            uint32 clusterId = uint32(indexes[i]) + 1;
            if (!_isAvailable(_clusters[clusterId])) continue;
            if (_availableClusters.links[clusterId].class == class && _fits(id, clusterId)) return clusterId;
        }
        return 0;
    }

    function _longestIdle(uint32 id, bytes20 class) private view returns (uint32 best) {
        uint256 ends = _availableClusters.ends[class];
        uint8 lanes = _tasks[id].maxPrice == 0 ? PRICED : Lanes.COUNT;
        for (uint8 lane = 0; lane < lanes; ++lane) {
            (uint32 found, uint32 last) = Lanes.endsOf(ends, lane);
            for (uint256 step = 0; found != 0 && !_fits(id, found); ++step) {
                found = _availableClusters.sampleAfter(found, last, step);
            }
            if (found != 0 && (best == 0 || _clusters[found].since < _clusters[best].since)) best = found;
        }
    }

    function _oldestWaiting(uint32 clusterId, bytes20 class) private view returns (uint32 best) {
        uint256 ends = _waitingTasks.ends[class];
        for (uint8 lane = _lane(_clusters[clusterId].price, false); lane < Lanes.COUNT; ++lane) {
            (uint32 found, uint32 last) = Lanes.endsOf(ends, lane);
            for (uint256 step = 0; found != 0 && !_fits(found, clusterId); ++step) {
                found = _waitingTasks.sampleAfter(found, last, step);
            }
            if (found != 0 && (best == 0 || found < best)) best = found;
        }
    }

    function _fits(uint32 id, uint32 clusterId) private view returns (bool) {
        TaskRecord storage task = _tasks[id];
        ClusterRecord storage cluster = _clusters[clusterId];
        if (cluster.price > task.maxPrice || task.timeLimit > cluster.longestTask) return false;
        return !task.allowedOnly || _allowed[id][cluster.provider];
    }

    /* RUNNING AND ENDING */

    /// @notice Raises the status of one of the caller's tasks. 3 means that the job failed.
    function updateStatus(uint256 taskIndex, uint256 newStatus) external {
        (uint32 id, TaskRecord storage task) = _task(taskIndex);
        ClusterRecord storage cluster = _clusters[task.clusterId];
        _requireCaller(cluster.provider);
        require(task.reason == Reason.None, TaskAlreadyEnded(taskIndex));
        require(newStatus <= uint256(Status.Finished), InvalidStatus(newStatus));
        Status status = Status(newStatus);
        require(status > cluster.status, StatusMustRise(uint256(cluster.status), newStatus));

        if (status < Status.Error) _progress(cluster, status);
        else _end(id, status == Status.Finished ? Reason.Finished : Reason.JobFailed, 0, 0, 0);
    }

    /// @inheritdoc IScheduler
    function report(Update[] calldata updates) external {
        for (uint256 i = 0; i < updates.length; ++i) {
            if (!_apply(updates[i])) emit UpdateSkipped(updates[i].taskIndex);
        }
    }

    function _apply(Update calldata update) private returns (bool) {
        if (update.taskIndex >= type(uint32).max) return false;
        uint32 id = uint32(update.taskIndex) + 1;
        TaskRecord storage task = _tasks[id];
        ClusterRecord storage cluster = _clusters[task.clusterId];
        if (cluster.taskId != id || cluster.provider != msg.sender) return false;
        if (update.fingerprint != _fingerprint(task)) return false;

        Reason reason = update.reason;
        if (reason == Reason.None) {
            require(update.status < Status.Error, InvalidStatus(uint256(update.status)));
            if (update.status <= cluster.status) return false;
            _progress(cluster, update.status);
        } else {
            require(reason <= Reason.ProviderFailed, InvalidReason(reason));
            if (reason == Reason.Cancelled) return false;
            if (reason == Reason.Declined && cluster.status != Status.Scheduling) return false;
            _end(id, reason, update.exitCode, update.cause, update.resultDigest);
        }
        return true;
    }

    function _progress(ClusterRecord storage cluster, Status status) private {
        cluster.status = status;
        emit TaskProgressed(cluster.taskId - 1, status);
    }

    function _end(uint32 id, Reason reason, uint8 exitCode, bytes32 cause, bytes32 resultDigest) private {
        TaskRecord storage task = _tasks[id];
        uint32 clusterId = task.clusterId;
        ClusterRecord storage cluster = _clusters[clusterId];
        task.reason = reason;
        task.endedAt = uint32(block.timestamp);
        cluster.taskId = 0;
        emit TaskEnded(id - 1, block.timestamp, reason, exitCode, cause, resultDigest);
        if (reason >= Reason.HandedBack) {
            cluster.mode = ClusterMode.Paused;
            emit ClusterModeSet(clusterId - 1, ClusterMode.Paused);
        }
        _enterMarket(clusterId);
    }

    /* VIEWS */

    /// @inheritdoc IScheduler
    function getNumberOfTasks() external view returns (uint256) {
        return _taskCount;
    }

    /// @inheritdoc IScheduler
    function getTask(uint256 taskIndex) public view returns (TaskView memory found) {
        (uint32 id, TaskRecord storage task) = _task(taskIndex);
        ClusterRecord storage cluster = _clusters[task.clusterId];
        found.client = task.client;
        found.provider = cluster.provider;
        found.clusterIndex = _indexOf(task.clusterId);
        found.reason = task.reason;
        found.fingerprint = _fingerprint(task);
        found.terms = Terms(task.maxPrice, task.timeLimit);
        found.submittedAt = task.submittedAt;
        found.endedAt = task.endedAt;
        found.dataImage = Names.read(task.dataImage);
        found.trainImage = Names.read(task.trainImage);
        if (task.reason != Reason.None) found.status = task.reason == Reason.Finished ? Status.Finished : Status.Error;
        if (cluster.taskId == id) {
            found.status = cluster.status;
            found.assignedAt = cluster.since;
            found.price = cluster.taskPrice;
        }
    }

    /// @inheritdoc IScheduler
    function getCluster(uint256 clusterIndex) external view returns (ClusterView memory) {
        (, ClusterRecord storage cluster) = _cluster(clusterIndex);
        return ClusterView({
            provider: cluster.provider,
            gpuId: cluster.gpuId,
            clusterSize: cluster.clusterSize,
            mode: cluster.mode,
            price: cluster.price,
            longestTask: cluster.longestTask,
            taskIndex: _indexOf(cluster.taskId)
        });
    }

    /// @inheritdoc IScheduler
    function getProfile(address provider) external view returns (string memory, bytes32, bytes32) {
        Profile storage profile = _profiles[provider];
        return (Names.read(profile.gatewayUrl), profile.certificateHash, profile.encryptionKey);
    }

    /// @inheritdoc IScheduler
    function getProviderClusters(address provider, uint256 offset, uint256 limit)
        external
        view
        returns (uint256[] memory)
    {
        return _page(_providerClusters[provider], offset, limit);
    }

    /// @inheritdoc IScheduler
    function getClassClusters(uint256 gpuId, uint256 clusterSize, uint256 offset, uint256 limit)
        external
        view
        returns (uint256[] memory)
    {
        return _page(_classClusters[_classOf(gpuId, clusterSize)], offset, limit);
    }

    /// @inheritdoc IScheduler
    function getWaitingTasks(uint256 gpuId, uint256 clusterSize, uint8 lane, uint256 afterTask, uint256 limit)
        external
        view
        returns (uint256[] memory indexes)
    {
        (uint32 id,) = Lanes.endsOf(_waitingTasks.ends[_classOf(gpuId, clusterSize)], lane);
        if (afterTask != NONE) {
            (uint32 afterId, TaskRecord storage task) = _task(afterTask);
            require(_isWaiting(task), TaskNotWaiting(afterTask));
            id = _waitingTasks.links[afterId].next;
        }
        indexes = new uint256[](limit);
        uint256 count = 0;
        for (; id != 0 && count < limit; id = _waitingTasks.links[id].next) {
            indexes[count++] = id - 1;
        }
        assembly ("memory-safe") {
            mstore(indexes, count)
        }
    }

    /* THE CORE ABI'S VIEWS */

    function getNumberOfClusters() external view returns (uint256) {
        return _clusterCount;
    }

    function getClusterInfo(uint256 clusterIndex) public view returns (Cluster memory) {
        (, ClusterRecord storage cluster) = _cluster(clusterIndex);
        return Cluster(cluster.provider, cluster.gpuId, cluster.clusterSize, _isAvailable(cluster));
    }

    /// @dev Grows with the market, as `getTasks` does. Large markets need the paged views.
    function getClusters() external view returns (Cluster[] memory) {
        Cluster[] memory all = new Cluster[](_clusterCount);
        for (uint256 i = 0; i < all.length; ++i) {
            all[i] = getClusterInfo(i);
        }
        return all;
    }

    function getTasks() external view returns (Task[] memory) {
        Task[] memory all = new Task[](_taskCount);
        for (uint256 i = 0; i < all.length; ++i) {
            all[i] = _coreTask(i);
        }
        return all;
    }

    function clusters(uint256)
        external
        view
        returns (address provider, uint256 gpuId, uint256 clusterSize, bool available)
    {
        Cluster memory cluster = getClusterInfo(_unnamedArgument());
        return (cluster.provider, cluster.gpuId, cluster.clusterSize, cluster.available);
    }

    function tasks(uint256)
        external
        view
        returns (
            address provider,
            address client,
            uint256 clusterIndex,
            string memory dataImage,
            string memory trainImage,
            uint256 status
        )
    {
        Task memory task = _coreTask(_unnamedArgument());
        return (task.provider, task.client, task.clusterIndex, task.dataImage, task.trainImage, task.status);
    }

    function _coreTask(uint256 taskIndex) private view returns (Task memory) {
        TaskView memory task = getTask(taskIndex);
        return Task(task.provider, task.client, task.clusterIndex, task.dataImage, task.trainImage, uint256(task.status));
    }

    /// @dev The core ABI gives the arguments of `tasks` and `clusters` no name.
    function _unnamedArgument() private pure returns (uint256) {
        return uint256(bytes32(msg.data[4:]));
    }

    /* LOOK-UPS */

    function _task(uint256 taskIndex) private view returns (uint32 id, TaskRecord storage task) {
        require(taskIndex < _taskCount, UnknownTask(taskIndex));
        id = uint32(taskIndex) + 1;
        task = _tasks[id];
    }

    function _cluster(uint256 clusterIndex) private view returns (uint32 id, ClusterRecord storage cluster) {
        require(clusterIndex < _clusterCount, UnknownCluster(clusterIndex));
        id = uint32(clusterIndex) + 1;
        cluster = _clusters[id];
    }

    function _callersCluster(uint256 clusterIndex) private view returns (uint32 id, ClusterRecord storage cluster) {
        (id, cluster) = _cluster(clusterIndex);
        _requireCaller(cluster.provider);
        require(cluster.mode != ClusterMode.Retired, ClusterRetired(clusterIndex));
    }

    function _requireCaller(address expected) private view {
        require(msg.sender == expected, WrongCaller(msg.sender, expected));
    }

    function _isWaiting(TaskRecord storage task) private view returns (bool) {
        return task.clusterId == 0 && task.reason == Reason.None;
    }

    function _isAvailable(ClusterRecord storage cluster) private view returns (bool) {
        return cluster.mode == ClusterMode.Open && cluster.taskId == 0;
    }

    /// @dev Holds no time, so the same work on the same cluster keeps its fingerprint when a reorg mines it again.
    function _fingerprint(TaskRecord storage task) private view returns (bytes8) {
        return bytes8(keccak256(abi.encode(task.client, task.clusterId, task.workHash)));
    }

    function _page(uint32[] storage ids, uint256 offset, uint256 limit) private view returns (uint256[] memory page) {
        uint256 left = ids.length > offset ? ids.length - offset : 0;
        page = new uint256[](left < limit ? left : limit);
        for (uint256 i = 0; i < page.length; ++i) {
            page[i] = ids[offset + i] - 1;
        }
    }

    function _classOf(uint256 gpuId, uint256 clusterSize) private pure returns (bytes20) {
        require(clusterSize != 0, ZeroClusterSize());
        return bytes20(keccak256(abi.encode(gpuId, clusterSize)));
    }

    function _lane(uint64 price, bool choosy) private pure returns (uint8) {
        return (price == 0 ? 0 : PRICED) | (choosy ? CHOOSY : 0);
    }

    function _indexOf(uint32 id) private pure returns (uint256) {
        return id == 0 ? NONE : id - 1;
    }
}
