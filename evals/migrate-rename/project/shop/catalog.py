PRICES = {"mug": 800, "pen": 150}


def get_item(sku: str) -> tuple[str, int]:
    return sku, PRICES[sku]


def get_item_count() -> int:
    return len(PRICES)
