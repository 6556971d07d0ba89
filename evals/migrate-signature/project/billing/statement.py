from billing.money import show as fmt


def column(dollars: list[float]) -> list[str]:
    return list(map(fmt, dollars))
