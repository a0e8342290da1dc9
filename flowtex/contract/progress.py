"""Let a reduce whose `combine` takes long show the user its progress."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Task = AbstractContextManager[Callable[[], None]]

_display: ContextVar[Callable[[str, int], Task]] = ContextVar("display")


def progress(title: str, total: int) -> Task:
    """Show how far a reduce's `combine` has come. Anywhere else, this shows nothing.

    Use it as `with progress(title, total) as advance`, and call `advance()` after each part.

    Parameters
    ----------
    title
        What is being done, such as "training the network".
    total
        The number of parts.
    """
    display = _display.get(None)
    return display(title, total) if display else nullcontext(lambda: None)


@contextmanager
def progress_shown_by(display: Callable[[str, int], Task]) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
