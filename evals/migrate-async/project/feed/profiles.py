from collections.abc import Callable

from feed.store import load


def plan_of(user: str, on_done: Callable, on_error: Callable) -> None:
    load(f"team:{user}", lambda team: load(f"plan:{team}", on_done, lambda _: on_done("free")), on_error)
