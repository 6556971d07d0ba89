from collections.abc import Callable

DATA = {"team:user-17": "team-4", "plan:team-4": "pro", "team:user-20": "team-9"}


def load(key: str, on_done: Callable, on_error: Callable) -> None:
    on_done(DATA[key]) if key in DATA else on_error(KeyError(key))
