from collections.abc import Callable

callbacks: list[Callable[[str, str], None]] = []


def fire(kind: str, payment_id: str) -> None:
    for callback in callbacks:
        callback(kind, payment_id)
