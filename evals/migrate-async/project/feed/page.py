from collections.abc import Callable

from feed.profiles import plan_of


def banner(user: str, on_done: Callable) -> None:
    plan_of(user, lambda plan: on_done(f"{user} ({plan})"), lambda _: on_done("guest"))
