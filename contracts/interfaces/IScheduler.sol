// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

/// @notice The numbers are those of the core ABI.
enum Status {
    Scheduling,
    Downloading,
    Training,
    Error,
    Finished
}

/// @notice Why a task ended.
enum Reason {
    None,
    Finished,
    JobFailed,
    TimeLimit,
    Cancelled,
    Declined,
    HandedBack,
    ProviderFailed,
    NoShow,
    Lost,
    Unmatched
}

enum ClusterMode {
    Open,
    Paused,
    Retired
}

/// @notice What a client asks of a cluster. Times are in seconds.
/// @param maxPrice The highest price per second, in the smallest unit of the market's money.
/// @param timeLimit How long the task may hold a cluster.
struct Terms {
    uint64 maxPrice;
    uint24 timeLimit;
}

/// @notice One job to submit.
/// @param dataImage Runs first. May be empty.
/// @param preferredClusters Up to 8 clusters to try first, best first.
/// @param allowedProviders Up to 8 providers that may run the job. None means any.
/// @param spec Up to 16 KiB that the contract only publishes.
struct Order {
    string dataImage;
    string trainImage;
    uint256 gpuId;
    uint256 clusterSize;
    Terms terms;
    uint256[] preferredClusters;
    address[] allowedProviders;
    bytes spec;
}

/// @notice A provider's word on one of its tasks.
/// @param fingerprint From `getTask`. A reorg can give an index to another task, but not a fingerprint.
/// @param status The status reached. Ignored when `reason` is given.
/// @param reason Ends the task, unless it is `None`.
/// @param exitCode Of the last container that ran.
/// @param cause A word for what went wrong, such as `out_of_memory`, as left-aligned ASCII.
/// @param resultDigest The SHA-256 of the result archive, or zero if there is none.
struct Update {
    uint256 taskIndex;
    bytes8 fingerprint;
    Status status;
    Reason reason;
    uint8 exitCode;
    bytes32 cause;
    bytes32 resultDigest;
}

/// @notice All that the market knows of a task.
/// @param clusterIndex 2^256-1 while the task has had no cluster.
/// @param submittedAt With `endedAt`, leads a reader to the blocks that hold the task's events.
/// @param assignedAt Zero unless the task holds a cluster now, like `price`.
struct TaskView {
    address client;
    address provider;
    uint256 clusterIndex;
    Status status;
    Reason reason;
    bytes8 fingerprint;
    Terms terms;
    uint256 submittedAt;
    uint256 endedAt;
    uint256 assignedAt;
    uint256 price;
    string dataImage;
    string trainImage;
}

/// @notice All that the market knows of a cluster.
/// @param taskIndex The task in hand, or 2^256-1.
struct ClusterView {
    address provider;
    uint256 gpuId;
    uint256 clusterSize;
    ClusterMode mode;
    uint256 price;
    uint256 longestTask;
    uint256 taskIndex;
}

/// @title What the Scheduler adds to the core ABI, and its events and errors.
/// @dev Assumes that `block.timestamp` fits 32 bits, which holds until 2106.
interface IScheduler {
    event RegisterCluster(address provider, uint256 clusterIndex, uint256 gpuId, uint256 clusterSize);
    event StartRun(address provider, uint256 taskIndex, string dataImage, string trainImage);

    event ClusterOfferSet(uint256 indexed clusterIndex, uint256 price, uint256 longestTask);
    event ClusterModeSet(uint256 indexed clusterIndex, ClusterMode mode);
    event ProfileSet(address indexed provider, string gatewayUrl, bytes32 certificateHash, bytes32 encryptionKey);
    event TaskSubmitted(
        uint256 indexed taskIndex,
        address indexed client,
        uint256 time,
        uint256 gpuId,
        uint256 clusterSize,
        Terms terms,
        address[] allowedProviders,
        bytes spec
    );
    event TaskAssigned(uint256 indexed taskIndex, uint256 time, uint256 clusterIndex, uint256 price);
    event TaskProgressed(uint256 indexed taskIndex, Status status);
    event TaskEnded(
        uint256 indexed taskIndex, uint256 time, Reason reason, uint8 exitCode, bytes32 cause, bytes32 resultDigest
    );
    event UpdateSkipped(uint256 indexed taskIndex);

    error UnknownTask(uint256 taskIndex);
    error UnknownCluster(uint256 clusterIndex);
    error WrongCaller(address caller, address expected);
    error InvalidStatus(uint256 status);
    error InvalidReason(Reason reason);
    error StatusMustRise(uint256 current, uint256 given);
    error TaskAlreadyEnded(uint256 taskIndex);
    error TaskNotWaiting(uint256 taskIndex);
    error TaskDoesNotFit(uint256 taskIndex, uint256 clusterIndex);
    error ClusterBusy(uint256 clusterIndex);
    error ClusterRetired(uint256 clusterIndex);
    error ZeroClusterSize();
    error ZeroDuration();
    error EmptyTrainImage();
    error ListTooLong(uint256 length, uint256 limit);
    error SpecTooLong(uint256 length, uint256 limit);

    /// @notice Lists a cluster with a price per second and the longest task that it takes.
    /// @param open False lists it paused, for a provider that will only claim.
    function listCluster(uint256 gpuId, uint256 clusterSize, uint64 price, uint24 longestTask, bool open)
        external
        returns (uint256 clusterIndex);

    /// @notice Changes what a cluster asks of its next tasks.
    function setOffer(uint256 clusterIndex, uint64 price, uint24 longestTask) external;

    /// @notice Opens, pauses or retires a cluster. Retiring is final, and needs an idle cluster.
    function setMode(uint256 clusterIndex, ClusterMode mode) external;

    /// @notice Tells clients where the caller serves logs and results.
    /// @param certificateHash The SHA-256 of the gateway's TLS certificate, in DER form.
    function setProfile(string calldata gatewayUrl, bytes32 certificateHash, bytes32 encryptionKey) external;

    /// @notice Submits jobs. Each takes a cluster at once or waits for one.
    /// @return firstTaskIndex That of the first order. The others follow it.
    function submit(Order[] calldata orders) external returns (uint256 firstTaskIndex);

    /// @notice Takes a waiting task for one of the caller's idle clusters, open or paused.
    function claim(uint256 taskIndex, uint256 clusterIndex) external;

    /// @notice Applies updates to the caller's tasks, and skips those that no longer apply.
    function report(Update[] calldata updates) external;

    function getNumberOfTasks() external view returns (uint256);

    function getTask(uint256 taskIndex) external view returns (TaskView memory);

    function getCluster(uint256 clusterIndex) external view returns (ClusterView memory);

    function getProfile(address provider)
        external
        view
        returns (string memory gatewayUrl, bytes32 certificateHash, bytes32 encryptionKey);

    /// @notice A page of the clusters that a provider has listed, oldest first.
    function getProviderClusters(address provider, uint256 offset, uint256 limit)
        external
        view
        returns (uint256[] memory);

    /// @notice A page of the clusters that were listed in a class, oldest first.
    function getClassClusters(uint256 gpuId, uint256 clusterSize, uint256 offset, uint256 limit)
        external
        view
        returns (uint256[] memory);

    /// @notice A page of the tasks that wait in one of a class's four lanes, oldest first.
    /// @param afterTask The last task of the page before, or 2^256-1 for the first page.
    function getWaitingTasks(uint256 gpuId, uint256 clusterSize, uint8 lane, uint256 afterTask, uint256 limit)
        external
        view
        returns (uint256[] memory);
}
