"""This module connects workers to Qt, whose widgets may be touched from only one thread."""

from collections.abc import Callable
from functools import cache

from qtpy.QtCore import QObject, Qt, Signal

from flowtex.paint.worker import Worker


class _Mailbox(QObject):
    posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.posted.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def _call(self, callback: Callable[[], None]) -> None:
        callback()


@cache
def _mailbox() -> _Mailbox:
    return _Mailbox()


def new_worker() -> Worker:
    """Return a worker whose callbacks are made in the window's thread."""
    return Worker(_mailbox().posted.emit)
