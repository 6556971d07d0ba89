from billing.money import show


def line(name: str, dollars: float) -> str:
    return f"{name}: {show(dollars)}"
