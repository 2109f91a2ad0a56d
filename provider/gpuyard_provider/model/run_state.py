"""The states of a run, and the only ways from one to another. The journal refuses any other change."""

from collections.abc import Mapping
from enum import Enum, auto


class State(Enum):
    PREPARING = auto()  # Its images and inputs are being fetched.
    STARTING = auto()  # The container of its data or train phase has not been started.
    RUNNING = auto()  # That container may have started.
    LEAVING = auto()  # That container has been told to stop, so that the run can change hosts.
    STOPPING = auto()  # It has a verdict, and still holds its devices.
    PACKING = auto()  # Its checkpoint and its result are being saved.
    ENDED = auto()


class Transition(Enum):
    PREPARE = auto()  # Its spec, its images or what it asks of a host become known.
    ADVANCE = auto()  # It goes on to its data or train phase.
    ASSIGN_HOSTS = auto()
    ARRIVE = auto()  # The hosts that it was assigned become its own.
    LAUNCH = auto()
    SIGNAL = auto()  # Its container is told to stop.
    DEPART = auto()  # It leaves its hosts, or has lost them.
    DECIDE = auto()  # It gets its first verdict. Only the next three replace a verdict.
    EXIT = auto()  # Its container ended by itself, which outweighs a limit that has passed since.
    FAIL_RESULT = auto()  # It had finished, but its result cannot be saved whole.
    FORGO_PAY = auto()  # It was handed back, but has no checkpoint, so its work is lost.
    PACK = auto()
    END = auto()
    GIVE_UP = auto()  # Its worker dies each time.
    CLOSE = auto()  # The chain no longer holds its task.


_PREPARING, _STARTING, _RUNNING, _LEAVING, _STOPPING, _PACKING, _ENDED = State
_UNDECIDED = (_PREPARING, _STARTING, _RUNNING, _LEAVING)
# Another thread can give a verdict at any moment, and the worker still completes the step that it is in.
_OVERTAKEN = {_STOPPING: _STOPPING}

# For each transition: the states that allow it, and the state to which it leads from each.
TRANSITIONS: Mapping[Transition, Mapping[State, State]] = {
    Transition.PREPARE: {_PREPARING: _PREPARING} | _OVERTAKEN,
    Transition.ADVANCE: {_PREPARING: _STARTING, _RUNNING: _STARTING} | _OVERTAKEN,
    Transition.ASSIGN_HOSTS: {state: state for state in _UNDECIDED},
    Transition.ARRIVE: {_STARTING: _STARTING} | _OVERTAKEN,
    Transition.LAUNCH: {_STARTING: _RUNNING} | _OVERTAKEN,
    Transition.SIGNAL: {_RUNNING: _LEAVING, _LEAVING: _LEAVING} | _OVERTAKEN,
    Transition.DEPART: {_STARTING: _STARTING, _LEAVING: _STARTING} | _OVERTAKEN,
    Transition.DECIDE: dict.fromkeys(_UNDECIDED, _STOPPING),
    Transition.EXIT: {_RUNNING: _STOPPING} | _OVERTAKEN,
    Transition.PACK: {_STOPPING: _PACKING},
    Transition.FAIL_RESULT: {_PACKING: _PACKING},
    Transition.FORGO_PAY: {_PACKING: _PACKING},
    Transition.END: {_PACKING: _ENDED},
    Transition.GIVE_UP: dict.fromkeys((*_UNDECIDED, _STOPPING, _PACKING), _ENDED),
    Transition.CLOSE: {_ENDED: _ENDED},
}


class IllegalTransitionError(Exception):
    """A bug in the daemon. The run stays as it was."""

    def __init__(self, key: str, transition: Transition, state: State) -> None:
        super().__init__(f"Run {key} is {state.name}, and cannot {transition.name}.")
