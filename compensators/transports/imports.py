"""Imports users' functions so that a module whose import hangs blocks only its own tools."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from amends.domain.undo.compensation import Failed

Function = Callable[..., object]

# How long start-up waits for one module before it leaves the import running in the background.
IMPORT_SECONDS = 3

# The modules whose import outlasted that wait and is still running. None is waited for twice.
_slow_imports: set[str] = set()


def in_background(load: Callable[[str], Function], address: str, timeout: float) -> Function:
    """Return `load(address)`, or raise its ImportError, if it ends within `IMPORT_SECONDS`.

    Otherwise return a sync wrapper. Each call of the wrapper waits up to `timeout` seconds for the
    import, and fails without any effect if the function is still unavailable.
    """
    module, loaded = address.partition(":")[0], Future[Function]()

    def run() -> None:
        try:
            loaded.set_result(load(address))
        except BaseException as error:
            loaded.set_exception(error)

    def once_imported(argument: object) -> object:
        if not wait([loaded], timeout).done:
            raise Failed(f"the import of {module} has not finished, so {address} was not called")
        if error := loaded.exception():
            raise Failed(str(error))
        return loaded.result()(argument)

    threading.Thread(target=run, name=f"import {module}", daemon=True).start()
    if module not in _slow_imports:
        if wait([loaded], IMPORT_SECONDS).done:
            return loaded.result()
        _slow_imports.add(module)
        loaded.add_done_callback(lambda _: _slow_imports.discard(module))
    return once_imported
