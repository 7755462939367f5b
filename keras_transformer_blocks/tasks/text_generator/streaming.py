"""A search's text while it is being written."""

import concurrent.futures
import queue
import threading
from collections.abc import Callable, Iterator

Listener = Callable[[str], bool]  # gets the text that is sure so far, and says whether to stop


def pieces_of(write: Callable[[Listener], str]) -> Iterator[str]:
    """What each text that `write` reports adds to the one before, and then the rest of its result.

    A search is one compiled loop, so it runs in a thread. Closing the iterator ends it.
    """
    texts: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    is_closed, given = threading.Event(), 0

    def listener(text: str) -> bool:
        texts.put(text)
        return is_closed.is_set()

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        whole = thread.submit(write, listener)
        whole.add_done_callback(lambda _: texts.put(None))
        try:
            for text in iter(texts.get, None):
                if len(text) > given:
                    yield text[given:]
                    given = len(text)
        finally:
            is_closed.set()
    if rest := whole.result()[given:]:
        yield rest
