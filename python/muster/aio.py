"""muster's functions as coroutines, which leave the event loop free. To cancel one is to interrupt it."""

from . import _api
from ._calls import awaitable

__all__ = ["cancel", "get", "map", "resume", "retry", "run", "submit", "wait"]

cancel = awaitable(_api.cancel)
get = awaitable(_api.get)
map = awaitable(_api.map)
resume = awaitable(_api.resume)
retry = awaitable(_api.retry)
run = awaitable(_api.run)
submit = awaitable(_api.submit)
wait = awaitable(_api.wait)
