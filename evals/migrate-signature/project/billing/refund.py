from billing import money


def notice(euro_cents: int) -> str:
    return "Refund " + money.show(-euro_cents / 100, "€")
