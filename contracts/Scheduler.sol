// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Multicall} from "@openzeppelin/contracts/utils/Multicall.sol";

import {IGate} from "./interfaces/IGate.sol";
import {
    IScheduler,
    ClusterMode,
    ClusterView,
    Order,
    Reason,
    Rules,
    Status,
    TaskView,
    Terms,
    Update
} from "./interfaces/IScheduler.sol";
import {Ledger} from "./Ledger.sol";
import {Lanes} from "./libraries/Lanes.sol";
import {Names} from "./libraries/Names.sol";

/// @title A market that matches container jobs to GPU clusters, and pays for them by the second.
/// @dev The ABI counts tasks and clusters from 0. Storage knows them by an id, which is the index plus one, so
/// that zero can mean none. Escrow is not stored: a task that has not ended holds `maxPrice * timeLimit`.
contract Scheduler is IScheduler, Ledger, Multicall {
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
        uint24 maxWait;
        // Second slot.
        uint64 maxPrice;
        uint24 timeLimit;
        uint16 heartbeat;
        uint8 retries;
        bool resumable;
        Filter filter;
        uint32 dataImage;
        uint32 trainImage;
        bytes4 workHash;
        uint32 submittedAt;
    }

    /// @dev Which providers' standing a task heeds.
    enum Filter {
        None,
        UnlessRefused,
        OnlyAllowed
    }

    /// @dev A provider that let a job down must claim to get it again, so a dead one's clusters waste no retries.
    enum Standing {
        Unknown,
        Allowed,
        MustClaim,
        Declined
    }

    /// @dev All zero for a job that has had one task.
    struct Lineage {
        uint32 jobId;
        uint32 retryId;
        uint8 earlierAttempts;
    }

    struct ClusterRecord {
        address provider;
        uint64 price;
        uint24 longestTask;
        bool owesHeartbeats;
        // Second slot: the task in hand and the terms that it got. Each task reuses it.
        ClusterMode mode;
        bool shortOfStake; // By one penalty. It takes no task until that is made good, so never by two.
        Status status;
        uint32 taskId;
        uint32 since; // The assignment, or the start of idleness.
        uint64 taskPrice;
        uint24 taskLongest;
        uint16 heartbeat;
        uint32 lastHeartbeatAt;
        uint32 cancelledAt;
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
    uint256 private constant MAX_RETRIES = 7;
    uint256 private constant MAX_SPEC = 16 * 1024;
    uint24 private constant CORE_DURATION = 24 hours;

    /// @dev An entry's lane is the sum of these. Every pair from the two lanes 0 fits, and the core calls use
    /// only those, so no crowd of other entries can hide one core script from another.
    uint8 private constant CHOOSY = 1;
    uint8 private constant PRICED = 2;

    uint256 public constant VERSION = 1;
    uint256 public immutable deployedAt = block.timestamp;

    address private immutable _gate;
    uint256 private immutable _stake;
    uint256 private immutable _penalty;
    uint32 private immutable _startWindow;
    uint32 private immutable _grace;
    uint16 private immutable _minHeartbeat;

    uint32 private _taskCount;
    uint32 private _clusterCount;
    uint32 private _nameCount;
    mapping(uint32 id => TaskRecord) private _tasks;
    mapping(uint32 id => ClusterRecord) private _clusters;
    mapping(uint32 taskId => Lineage) private _lineage;
    mapping(uint32 jobId => mapping(address provider => Standing)) private _standing;
    mapping(address provider => address) private _payouts;
    mapping(address provider => Profile) private _profiles;
    mapping(address provider => uint32[] ids) private _providerClusters;
    mapping(bytes20 class => uint32[] ids) private _classClusters;
    Lanes.Set private _waitingTasks;
    Lanes.Set private _availableClusters;
    Names.Table private _names;

    constructor(Rules memory rules) Ledger(rules.token) {
        require(rules.penalty <= rules.stake, InvalidRules());
        require(rules.startWindow != 0 && rules.startWindow <= rules.grace, InvalidRules());
        _gate = rules.gate;
        _stake = rules.stake;
        _penalty = rules.penalty;
        _startWindow = rules.startWindow;
        _grace = rules.grace;
        _minHeartbeat = rules.minHeartbeat;
    }

    /* CLUSTERS */

    /// @notice Lists an open cluster that is free of charge, takes tasks of up to 24 hours and owes no heartbeats.
    function registerCluster(uint256 gpuId, uint256 clusterSize) external returns (uint256) {
        uint256 clusterIndex = _list(gpuId, clusterSize);
        _setOffer(clusterIndex, 0, CORE_DURATION, false);
        setMode(clusterIndex, ClusterMode.Open);
        return clusterIndex;
    }

    /// @inheritdoc IScheduler
    function listCluster(uint256 gpuId, uint256 clusterSize, uint64 price, uint24 longestTask, bool open)
        external
        returns (uint256 clusterIndex)
    {
        clusterIndex = _list(gpuId, clusterSize);
        _setOffer(clusterIndex, price, longestTask, true);
        setMode(clusterIndex, open ? ClusterMode.Open : ClusterMode.Paused);
    }

    function _list(uint256 gpuId, uint256 clusterSize) private returns (uint256 clusterIndex) {
        bytes20 class = _classOf(gpuId, clusterSize);
        require(_mayList(msg.sender), NotAdmitted(msg.sender));
        _debit(_stake);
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
    }

    /// @inheritdoc IScheduler
    function setOffer(uint256 clusterIndex, uint64 price, uint24 longestTask) external {
        _setOffer(clusterIndex, price, longestTask, true);
    }

    function _setOffer(uint256 clusterIndex, uint64 price, uint24 longestTask, bool owesHeartbeats) private {
        (uint32 id, ClusterRecord storage cluster) = _callersCluster(clusterIndex);
        require(longestTask != 0, ZeroDuration());
        _leaveMarket(id);
        cluster.price = price;
        cluster.longestTask = longestTask;
        cluster.owesHeartbeats = owesHeartbeats;
        emit ClusterOfferSet(clusterIndex, price, longestTask);
        _enterMarket(id);
    }

    /// @inheritdoc IScheduler
    function setMode(uint256 clusterIndex, ClusterMode mode) public {
        (uint32 id, ClusterRecord storage cluster) = _callersCluster(clusterIndex);
        if (mode == ClusterMode.Open) _qualify(id);
        if (mode == ClusterMode.Retired) {
            require(cluster.taskId == 0, ClusterBusy(clusterIndex));
            _credit(getPayout(msg.sender), _stakeOf(cluster));
        }
        _setMode(id, mode);
    }

    /// @inheritdoc IScheduler
    function evict(uint256 clusterIndex) external {
        (uint32 id, ClusterRecord storage cluster) = _cluster(clusterIndex);
        require(!_mayList(cluster.provider), StillAdmitted(cluster.provider));
        if (cluster.mode == ClusterMode.Open) _setMode(id, ClusterMode.Paused);
    }

    function _setMode(uint32 id, ClusterMode mode) private {
        _leaveMarket(id);
        _clusters[id].mode = mode;
        emit ClusterModeSet(id - 1, mode);
        _enterMarket(id);
    }

    /// @dev Before one of the caller's clusters may get a task: the gate's consent, and a whole stake.
    function _qualify(uint32 id) private {
        require(_mayList(msg.sender), NotAdmitted(msg.sender));
        if (!_clusters[id].shortOfStake) return;
        _debit(_penalty);
        _clusters[id].shortOfStake = false;
        emit StakeRestored(id - 1, _penalty);
    }

    /// @inheritdoc IScheduler
    function setPayout(address provider, address payout) external {
        _requireCaller(getPayout(provider));
        _requireRecipient(payout);
        _payouts[provider] = payout;
        emit PayoutSet(provider, payout);
    }

    /// @inheritdoc IScheduler
    function setProfile(string calldata gatewayUrl, bytes32 certificateHash, bytes32 encryptionKey) external {
        _profiles[msg.sender] = Profile(_intern(gatewayUrl), certificateHash, encryptionKey);
        emit ProfileSet(msg.sender, gatewayUrl, certificateHash, encryptionKey);
    }

    /* SUBMITTING */

    /// @notice Submits a task for a cluster that is free of charge. It waits and runs 24 hours at most, once.
    function registerTaskWithConditions(
        string calldata dataImage,
        string calldata trainImage,
        uint256 gpuId,
        uint256 clusterSize
    ) external returns (uint256) {
        _requireMaySubmit();
        Order memory order;
        (order.dataImage, order.trainImage) = (dataImage, trainImage);
        (order.gpuId, order.clusterSize) = (gpuId, clusterSize);
        (order.terms.timeLimit, order.terms.maxWait) = (CORE_DURATION, CORE_DURATION);
        _submit(order);
        return _taskCount - 1;
    }

    /// @inheritdoc IScheduler
    function submit(Order[] calldata orders) external payable returns (uint256 firstTaskIndex) {
        _requireMaySubmit();
        _takeValue();
        firstTaskIndex = _taskCount;
        for (uint256 i = 0; i < orders.length; ++i) {
            _submit(orders[i]);
        }
    }

    function _submit(Order memory order) private {
        bytes20 class = _classOf(order.gpuId, order.clusterSize);
        Terms memory terms = order.terms;
        _check(order, terms);
        _debit(uint256(terms.maxPrice) * terms.timeLimit);

        (uint32 dataImage, uint32 trainImage) = (_intern(order.dataImage), _intern(order.trainImage));
        bytes4 workHash = bytes4(keccak256(abi.encode(order.dataImage, order.trainImage, order.spec)));
        uint32 id = ++_taskCount;
        TaskRecord storage task = _tasks[id];
        task.client = msg.sender;
        task.maxWait = terms.maxWait;
        (task.maxPrice, task.timeLimit) = (terms.maxPrice, terms.timeLimit);
        (task.heartbeat, task.retries, task.resumable) = (terms.heartbeat, terms.retries, terms.resumable);
        (task.dataImage, task.trainImage, task.workHash) = (dataImage, trainImage, workHash);
        task.submittedAt = uint32(block.timestamp);
        if (order.allowedProviders.length != 0) task.filter = Filter.OnlyAllowed;
        for (uint256 i = 0; i < order.allowedProviders.length; ++i) {
            _standing[id][order.allowedProviders[i]] = Standing.Allowed;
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

    function _check(Order memory order, Terms memory terms) private view {
        require(bytes(order.trainImage).length != 0, EmptyTrainImage());
        require(order.spec.length <= MAX_SPEC, SpecTooLong(order.spec.length, MAX_SPEC));
        require(order.preferredClusters.length <= MAX_LIST, ListTooLong(order.preferredClusters.length, MAX_LIST));
        require(order.allowedProviders.length <= MAX_LIST, ListTooLong(order.allowedProviders.length, MAX_LIST));
        require(terms.timeLimit != 0 && terms.maxWait != 0, ZeroDuration());
        require(terms.retries <= MAX_RETRIES, TooManyRetries(terms.retries, MAX_RETRIES));
        require(
            terms.heartbeat == 0 || terms.heartbeat >= _minHeartbeat, HeartbeatTooShort(terms.heartbeat, _minHeartbeat)
        );
    }

    /* MATCHING */

    /// @inheritdoc IScheduler
    function claim(uint256 taskIndex, uint256 clusterIndex) external {
        (uint32 id, TaskRecord storage task) = _task(taskIndex);
        (uint32 clusterId, ClusterRecord storage cluster) = _callersCluster(clusterIndex);
        require(_isWaiting(task), TaskNotWaiting(taskIndex));
        require(cluster.taskId == 0, ClusterBusy(clusterIndex));
        require(canClaim(taskIndex, clusterIndex), TaskDoesNotFit(taskIndex, clusterIndex));
        _qualify(clusterId);
        _leaveMarket(clusterId);
        _assignWaiting(id, clusterId);
    }

    /// @inheritdoc IScheduler
    function canClaim(uint256 taskIndex, uint256 clusterIndex) public view returns (bool) {
        (uint32 id, TaskRecord storage task) = _task(taskIndex);
        (uint32 clusterId,) = _cluster(clusterIndex);
        return _isWaiting(task) && _waitingTasks.links[id].class == _availableClusters.links[clusterId].class
            && _fits(id, clusterId, true);
    }

    /// @dev If the cluster is open and idle, it takes a waiting task or joins the available clusters.
    function _enterMarket(uint32 id) private {
        ClusterRecord storage cluster = _clusters[id];
        if (!_isAvailable(cluster)) return;
        bytes20 class = _availableClusters.links[id].class;
        if (cluster.price == 0) _expireFirstOfLaneZero(class);
        uint32 taskId = _oldestWaiting(id, class);
        if (taskId != 0) return _assignWaiting(taskId, id);
        cluster.since = uint32(block.timestamp);
        _availableClusters.push(class, _lane(cluster.price, cluster.longestTask < CORE_DURATION), id);
    }

    /// @dev Core scripts expire nothing. Overdue tasks left in front would let each newcomer pass those that wait.
    function _expireFirstOfLaneZero(bytes20 class) private {
        (uint32 id,) = Lanes.endsOf(_waitingTasks.ends[class], 0);
        if (id != 0 && block.timestamp > _waitDeadline(_tasks[id])) _endWaiting(id, Reason.Unmatched);
    }

    function _leaveMarket(uint32 id) private {
        if (_isAvailable(_clusters[id])) _availableClusters.remove(id);
    }

    function _enqueue(uint32 id, bytes20 class) private {
        TaskRecord storage task = _tasks[id];
        bool choosy = task.filter != Filter.None || task.timeLimit > CORE_DURATION || task.maxWait < CORE_DURATION;
        _waitingTasks.push(class, _lane(task.maxPrice, choosy), id);
    }

    function _assignWaiting(uint32 id, uint32 clusterId) private {
        _waitingTasks.remove(id);
        _assignStored(id, clusterId);
    }

    function _assignStored(uint32 id, uint32 clusterId) private {
        _assign(id, clusterId, Names.read(_tasks[id].dataImage), Names.read(_tasks[id].trainImage));
    }

    function _assign(uint32 id, uint32 clusterId, string memory dataImage, string memory trainImage) private {
        ClusterRecord storage cluster = _clusters[clusterId];
        (uint64 price, uint24 longestTask) = (cluster.price, cluster.longestTask);
        uint16 heartbeat = cluster.owesHeartbeats ? _tasks[id].heartbeat : 0;
        _tasks[id].clusterId = clusterId;
        cluster.status = Status.Scheduling;
        cluster.taskId = id;
        cluster.since = uint32(block.timestamp);
        cluster.taskPrice = price;
        cluster.taskLongest = longestTask;
        cluster.heartbeat = heartbeat;
        cluster.lastHeartbeatAt = uint32(block.timestamp);
        cluster.cancelledAt = 0;
        emit TaskAssigned(id - 1, block.timestamp, clusterId - 1, price);
        emit StartRun(cluster.provider, id - 1, dataImage, trainImage);
    }

    function _firstPreferred(uint32 id, bytes20 class, uint256[] memory indexes) private view returns (uint32) {
        for (uint256 i = 0; i < indexes.length; ++i) {
            if (indexes[i] >= _clusterCount) continue;
            uint32 clusterId = uint32(indexes[i]) + 1;
            if (!_isAvailable(_clusters[clusterId])) continue;
            if (_availableClusters.links[clusterId].class == class && _fits(id, clusterId, false)) return clusterId;
        }
        return 0;
    }

    function _longestIdle(uint32 id, bytes20 class) private view returns (uint32 best) {
        uint256 ends = _availableClusters.ends[class];
        uint8 lanes = _tasks[id].maxPrice == 0 ? PRICED : Lanes.COUNT;
        for (uint8 lane = 0; lane < lanes; ++lane) {
            (uint32 found, uint32 last) = Lanes.endsOf(ends, lane);
            for (uint256 step = 0; found != 0 && !_fits(id, found, false); ++step) {
                found = _availableClusters.sampleAfter(found, last, step);
            }
            if (found != 0 && (best == 0 || _clusters[found].since < _clusters[best].since)) best = found;
        }
    }

    function _oldestWaiting(uint32 clusterId, bytes20 class) private view returns (uint32 best) {
        uint256 ends = _waitingTasks.ends[class];
        for (uint8 lane = _lane(_clusters[clusterId].price, false); lane < Lanes.COUNT; ++lane) {
            (uint32 found, uint32 last) = Lanes.endsOf(ends, lane);
            for (uint256 step = 0; found != 0 && !_fits(found, clusterId, false); ++step) {
                // Only overdue tasks can block lane 0, and its newest is the last to become one.
                found = _waitingTasks.sampleAfter(found, lane == 0 ? last : 0, step);
            }
            if (found != 0 && (best == 0 || found < best)) best = found;
        }
    }

    function _fits(uint32 id, uint32 clusterId, bool claimed) private view returns (bool) {
        TaskRecord storage task = _tasks[id];
        ClusterRecord storage cluster = _clusters[clusterId];
        if (cluster.price > task.maxPrice || task.timeLimit > cluster.longestTask) return false;
        if (block.timestamp > _waitDeadline(task)) return false;
        if (task.filter == Filter.None) return true;
        Standing standing = _standing[_jobOf(id)][cluster.provider];
        if (standing == Standing.Unknown) return task.filter != Filter.OnlyAllowed;
        return standing == Standing.Allowed || (standing == Standing.MustClaim && claimed);
    }

    /* THE PROVIDER'S UPDATES */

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
            bool rises = update.status > cluster.status;
            if (rises) _progress(cluster, update.status);
            return (update.heartbeat && _beat(cluster)) || rises;
        }
        require(reason <= Reason.ProviderFailed, InvalidReason(reason));
        if (reason == Reason.Cancelled && cluster.cancelledAt == 0) return false;
        if (reason == Reason.Declined && cluster.status != Status.Scheduling) return false;
        _end(id, reason, update.exitCode, update.cause, update.resultDigest);
        return true;
    }

    function _progress(ClusterRecord storage cluster, Status status) private {
        cluster.status = status;
        emit TaskProgressed(cluster.taskId - 1, status);
    }

    function _beat(ClusterRecord storage cluster) private returns (bool) {
        if (cluster.status == Status.Scheduling || cluster.cancelledAt != 0) return false;
        cluster.lastHeartbeatAt = uint32(block.timestamp);
        emit Heartbeat(cluster.taskId - 1);
        return true;
    }

    /* THE CLIENT'S CHANGES */

    /// @inheritdoc IScheduler
    function cancel(uint256 jobIndex) external {
        (uint32 id, TaskRecord storage task) = _callersLiveTask(jobIndex);
        if (task.clusterId == 0) return _endWaiting(id, Reason.Cancelled);
        ClusterRecord storage cluster = _clusters[task.clusterId];
        if (cluster.status == Status.Scheduling) return _end(id, Reason.Cancelled, 0, 0, 0);
        require(cluster.cancelledAt == 0, AlreadyCancelled(id - 1));
        cluster.cancelledAt = uint32(block.timestamp);
        emit CancelRequested(id - 1);
    }

    /// @inheritdoc IScheduler
    function extend(uint256 jobIndex, uint24 extraTime) external payable {
        (uint32 id, TaskRecord storage task) = _callersLiveTask(jobIndex);
        ClusterRecord storage cluster = _clusters[task.clusterId];
        // Past the limit the provider has stopped the job, and more time would only be more to bill.
        require(
            task.clusterId != 0 && block.timestamp < uint256(cluster.since) + task.timeLimit, TaskNotRunning(id - 1)
        );
        require(cluster.cancelledAt == 0, AlreadyCancelled(id - 1));
        require(extraTime != 0, ZeroDuration());
        uint256 timeLimit = uint256(task.timeLimit) + extraTime;
        require(timeLimit <= cluster.taskLongest, TimeLimitTooLong(timeLimit, cluster.taskLongest));
        _takeValue();
        _debit(uint256(task.maxPrice) * extraTime);
        task.timeLimit = uint24(timeLimit);
        emit TaskExtended(id - 1, timeLimit);
    }

    /* DEADLINES */

    /// @inheritdoc IScheduler
    function expire(uint256 taskIndex) external {
        (uint32 id, TaskRecord storage task) = _task(taskIndex);
        require(task.reason == Reason.None, TaskAlreadyEnded(taskIndex));
        uint256 deadline = _deadline(task);
        require(block.timestamp > deadline, TaskNotOverdue(taskIndex, deadline));
        if (task.clusterId == 0) return _endWaiting(id, Reason.Unmatched);

        ClusterRecord storage cluster = _clusters[task.clusterId];
        cluster.shortOfStake = true; // The penalty goes to no balance, so nobody gains by provoking it.
        emit PenaltyBurned(task.clusterId - 1, _penalty);
        _end(id, cluster.status == Status.Scheduling ? Reason.NoShow : Reason.Lost, 0, 0, 0);
    }

    function _deadline(TaskRecord storage task) private view returns (uint256) {
        if (task.clusterId == 0) return _waitDeadline(task);
        ClusterRecord storage cluster = _clusters[task.clusterId];
        if (cluster.status == Status.Scheduling) return uint256(cluster.since) + _startWindow;
        uint256 due = uint256(cluster.since) + task.timeLimit;
        if (cluster.heartbeat != 0) due = Math.min(due, uint256(cluster.lastHeartbeatAt) + cluster.heartbeat);
        if (cluster.cancelledAt != 0) due = Math.min(due, cluster.cancelledAt);
        return due + _grace;
    }

    function _waitDeadline(TaskRecord storage task) private view returns (uint256) {
        return uint256(task.submittedAt) + task.maxWait;
    }

    /* ENDING AND PAYING */

    function _endWaiting(uint32 id, Reason reason) private {
        TaskRecord storage task = _tasks[id];
        _waitingTasks.remove(id);
        task.reason = reason;
        task.endedAt = uint32(block.timestamp);
        _credit(task.client, uint256(task.maxPrice) * task.timeLimit);
        emit TaskEnded(id - 1, block.timestamp, reason, 0, 0, 0, 0);
    }

    function _end(uint32 id, Reason given, uint8 exitCode, bytes32 cause, bytes32 resultDigest) private {
        TaskRecord storage task = _tasks[id];
        uint32 clusterId = task.clusterId;
        (uint256 paid, uint256 retryTime) = _settle(task, given);
        emit TaskEnded(id - 1, block.timestamp, task.reason, paid, exitCode, cause, resultDigest);
        if (given >= Reason.HandedBack) _setMode(clusterId, ClusterMode.Paused);
        if (retryTime != 0) _retry(id, uint24(retryTime));
        _clusters[clusterId].taskId = 0;
        _enterMarket(clusterId);
    }

    /// @return paid What the provider got.
    /// @return retryTime The time whose escrow stays locked for a retry. The rest went back to the client.
    function _settle(TaskRecord storage task, Reason given) private returns (uint256 paid, uint256 retryTime) {
        ClusterRecord storage cluster = _clusters[task.clusterId];
        bool cancelled = cluster.cancelledAt != 0;
        Reason reason = cancelled && given != Reason.Lost ? Reason.Cancelled : given;

        uint256 paidTime = Math.min(_paidUntil(task, cluster, reason) - cluster.since, task.timeLimit);
        paid = paidTime * cluster.taskPrice;
        if (reason >= Reason.Declined && !cancelled && task.retries != 0) retryTime = task.timeLimit - paidTime;
        if (paid != 0) _credit(getPayout(cluster.provider), paid);
        _credit(task.client, (task.timeLimit - retryTime) * task.maxPrice - paid);
        task.reason = reason;
        task.endedAt = uint32(block.timestamp);
    }

    /// @dev The client pays for work that it can keep, and never for time that has not passed.
    function _paidUntil(TaskRecord storage task, ClusterRecord storage cluster, Reason reason)
        private
        view
        returns (uint256)
    {
        if (reason <= Reason.TimeLimit) return block.timestamp;
        uint256 cancelledAt = cluster.cancelledAt;
        if (reason == Reason.Cancelled && cancelledAt != 0 && block.timestamp <= cancelledAt + _grace) {
            return cancelledAt;
        }
        if (!task.resumable) return cluster.since;
        return reason == Reason.HandedBack ? block.timestamp : cluster.lastHeartbeatAt;
    }

    function _retry(uint32 endedId, uint24 timeLimit) private {
        TaskRecord storage ended = _tasks[endedId];
        uint32 jobId = _jobOf(endedId);
        _standing[jobId][_clusters[ended.clusterId].provider] =
            ended.reason == Reason.Declined ? Standing.Declined : Standing.MustClaim;

        uint32 id = ++_taskCount;
        _lineage[endedId].retryId = id;
        _lineage[id] = Lineage(jobId, 0, _lineage[endedId].earlierAttempts + 1);
        _tasks[id] = ended;
        TaskRecord storage task = _tasks[id];
        (task.clusterId, task.endedAt, task.reason) = (0, 0, Reason.None);
        (task.timeLimit, task.submittedAt) = (timeLimit, uint32(block.timestamp));
        task.retries -= 1;
        if (task.filter == Filter.None) task.filter = Filter.UnlessRefused;
        emit TaskRetried(id - 1, jobId - 1, block.timestamp, timeLimit);

        bytes20 class = _availableClusters.links[ended.clusterId].class;
        uint32 clusterId = _longestIdle(id, class);
        if (clusterId == 0) return _enqueue(id, class);
        _leaveMarket(clusterId);
        _assignStored(id, clusterId);
    }

    /* VIEWS */

    /// @inheritdoc IScheduler
    function getRules() external view returns (Rules memory) {
        return Rules(_token, _gate, _stake, _penalty, _startWindow, _grace, _minHeartbeat);
    }

    /// @inheritdoc IScheduler
    function getPayout(address provider) public view returns (address) {
        address payout = _payouts[provider];
        return payout == address(0) ? provider : payout;
    }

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
        found.terms = Terms(task.maxPrice, task.timeLimit, task.maxWait, task.retries, task.heartbeat, task.resumable);
        found.submittedAt = task.submittedAt;
        found.endedAt = task.endedAt;
        found.jobIndex = _jobOf(id) - 1;
        found.retryIndex = _indexOf(_lineage[id].retryId);
        found.attempt = _lineage[id].earlierAttempts + 1;
        found.dataImage = Names.read(task.dataImage);
        found.trainImage = Names.read(task.trainImage);
        if (task.reason == Reason.None) found.deadline = _deadline(task);
        else found.status = task.reason == Reason.Finished ? Status.Finished : Status.Error;
        if (cluster.taskId == id) {
            found.status = cluster.status;
            found.assignedAt = cluster.since;
            found.price = cluster.taskPrice;
            found.heartbeat = cluster.heartbeat;
            found.lastHeartbeatAt = cluster.lastHeartbeatAt;
            found.cancelledAt = cluster.cancelledAt;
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
            stake: _stakeOf(cluster),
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
        return
            Task(task.provider, task.client, task.clusterIndex, task.dataImage, task.trainImage, uint256(task.status));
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

    /// @dev The newest task of the job that this task is part of.
    function _callersLiveTask(uint256 taskIndex) private view returns (uint32 id, TaskRecord storage task) {
        (id, task) = _task(taskIndex);
        _requireCaller(task.client);
        while (_lineage[id].retryId != 0) id = _lineage[id].retryId;
        task = _tasks[id];
        require(task.reason == Reason.None, TaskAlreadyEnded(id - 1));
    }

    function _jobOf(uint32 id) private view returns (uint32) {
        uint32 jobId = _lineage[id].jobId;
        return jobId == 0 ? id : jobId;
    }

    function _stakeOf(ClusterRecord storage cluster) private view returns (uint256) {
        if (cluster.mode == ClusterMode.Retired) return 0;
        return cluster.shortOfStake ? _stake - _penalty : _stake;
    }

    function _mayList(address provider) private view returns (bool) {
        return _gate == address(0) || IGate(_gate).mayList(provider);
    }

    function _requireMaySubmit() private view {
        require(_gate == address(0) || IGate(_gate).maySubmit(msg.sender), NotAdmitted(msg.sender));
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

    function _intern(string memory name) private returns (uint32 id) {
        uint32 count = _nameCount;
        id = _names.intern(name, count);
        if (id > count) _nameCount = id;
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
