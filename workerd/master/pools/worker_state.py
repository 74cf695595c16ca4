"""The states of a worker, and the moves between them."""

from enum import Enum, StrEnum, auto


class WorkerState(Enum):
    STARTING = auto()
    SERVING = auto()
    RESTING = auto()  # it left jobs untouched, so for a while it gets none
    DRAINING = auto()  # it finishes its jobs and gets no more; the pool no longer counts it
    EXITING = auto()  # it has no jobs, and runs its exit hooks
    BACKGROUND = auto()  # it only waits for the processes that its last job left running
    TERMINATING = auto()  # it has been signalled, with all its descendants
    GONE = auto()


class WorkerEvent(Enum):
    READY = auto()
    IGNORED_JOBS = auto()
    RESTED = auto()
    RETIRE = auto()
    DRAINED = auto()
    LEFT_PROCESSES = auto()
    TERMINATE = auto()
    EXIT = auto()


class Reason(StrEnum):
    """Why a worker is leaving."""

    CRASH = "crash"
    TIMEOUT = "timeout"
    CANCEL = "cancel"
    MAX_JOBS = "max_jobs"
    MAX_MEMORY = "max_memory"
    MEMORY_LIMIT = "memory_limit"
    RELOAD = "reload"
    LEFTOVERS = "leftovers"
    STOP = "stop"
    SURPLUS = "surplus"
    IDLE = "idle"
    LEASE = "lease"  # its host has lost touch with the store


_S, _E = WorkerState, WorkerEvent
_ENDS = {_E.TERMINATE: _S.TERMINATING, _E.EXIT: _S.GONE}
# An event that a state does not list comes too late to matter, and changes nothing.
MOVES: dict[WorkerState, dict[WorkerEvent, WorkerState]] = {
    _S.STARTING: {_E.READY: _S.SERVING, _E.RETIRE: _S.DRAINING, **_ENDS},
    _S.SERVING: {_E.IGNORED_JOBS: _S.RESTING, _E.RETIRE: _S.DRAINING, **_ENDS},
    _S.RESTING: {_E.RESTED: _S.SERVING, _E.RETIRE: _S.DRAINING, **_ENDS},
    _S.DRAINING: {_E.DRAINED: _S.EXITING, _E.LEFT_PROCESSES: _S.BACKGROUND, **_ENDS},
    _S.EXITING: _ENDS,
    _S.BACKGROUND: _ENDS,
    _S.TERMINATING: {_E.EXIT: _S.GONE},
    _S.GONE: {},
}
IN_SERVICE = frozenset({_S.SERVING, _S.RESTING})
COUNTED = IN_SERVICE | {_S.STARTING}  # toward the pool's size
