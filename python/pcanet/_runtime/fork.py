"""Makes `os.fork` wait until no other thread is in a section that a fork would break.

OpenBLAS's fork handler joins its worker threads, and causes a hang if another thread is using or
restarting them. A lock that another thread holds at the fork, such as the lock of a module that it
is importing lazily, is never released in the child.
"""

# This module's fork handler takes a lock that `submit` needs. Handlers run in reverse order of
# registration, so importing it first lets a section submit tasks while the fork waits for it.
import concurrent.futures.thread  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib._bootstrap import _module_locks  # type: ignore[attr-defined]

_POLL_SECONDS = 0.01  # The end of an import sends no notification.

_condition = threading.Condition()
_active_thread_ids: list[int] = []  # One entry for each open `defer_fork` section.


@contextmanager
def defer_fork() -> Iterator[None]:
    """Block `os.fork` in other threads until this context exits. Sections may run concurrently."""
    thread_id = threading.get_ident()
    with _condition:
        _active_thread_ids.append(thread_id)
    try:
        yield
    finally:
        with _condition:
            _active_thread_ids.remove(thread_id)
            _condition.notify_all()


def _get_busy_thread_ids() -> set[int]:
    """Return the other threads that are in a section, or are importing a module of this package."""
    references = _module_locks.copy().items()
    locks = [reference() for name, reference in references if name.startswith("pcanet.")]
    importing_threads = {
        lock.owner for lock in locks if lock is not None and lock.owner is not None
    }
    return (importing_threads | set(_active_thread_ids)) - {threading.get_ident()}


def _prepare_fork() -> None:
    _condition.acquire()
    while _get_busy_thread_ids():
        _condition.wait(_POLL_SECONDS)


def _resume_parent() -> None:
    _condition.release()


def _resume_child() -> None:
    """Replace the condition, on which threads that do not exist in the child may be waiting."""
    global _condition
    _condition = threading.Condition()


os.register_at_fork(
    before=_prepare_fork, after_in_parent=_resume_parent, after_in_child=_resume_child
)
