"""The contract's errors, in words."""

from gpuyard_protocol.chain.abi import load_abi
from gpuyard_protocol.errors import Error, NotFoundError, RevertError

MESSAGES = {
    "AddressEmptyCode": "There is no contract at {target}.",
    "ClusterBusy": "Cluster {clusterIndex} is running a task. Wait until it is idle.",
    "ClusterRetired": "Cluster {clusterIndex} is retired. Register a new one.",
    "EmptyTrainImage": "The train image's name is empty. Name an image.",
    "FailedCall": "A call in the batch failed and gave no reason.",
    "InvalidReason": "A provider cannot end a task with reason {reason}.",
    "InvalidStatus": "{status} is not a status that can be set this way.",
    "ListTooLong": "A job can name at most {limit} providers or clusters, and this one names {length}.",
    "NameNotPrintable": "An image name or URL has a character that is not printable ASCII.",
    "NameNotStored": "The contract could not store an image name or URL. Give the transaction more gas.",
    "NameTooLong": "An image name or URL has {length} characters, and the limit is {limit}.",
    "SpecTooLong": "The job's spec has {length} bytes, and the limit is {limit}.",
    "StatusMustRise": "The task has status {current}, so it cannot be set to {given}: a status only rises.",
    "TaskAlreadyEnded": "Task {taskIndex} has already ended.",
    "TaskDoesNotFit": "Cluster {clusterIndex} does not meet the terms of task {taskIndex}.",
    "TaskNotWaiting": "Task {taskIndex} is no longer waiting for a cluster.",
    "UnknownCluster": "This market has no cluster {clusterIndex}.",
    "UnknownTask": "This market has no job or task {taskIndex}. `gpuyard jobs` lists yours.",
    "WrongCaller": "Only {expected} may do that, and this key is {caller}.",
    "ZeroClusterSize": "A cluster's size must be 1 or more.",
    "ZeroDuration": "A time limit must be 1 second or more.",
}


def revert_error(data: bytes) -> Error:
    found = load_abi("Scheduler").error(data)
    if found is None:
        return RevertError(
            f"The contract refused the call ({'0x' + data[:4].hex() if data else 'no reason'})."
        )
    name, values = found
    message = MESSAGES[name].format(**values)
    return NotFoundError(message) if name.startswith("Unknown") else RevertError(message, name)
