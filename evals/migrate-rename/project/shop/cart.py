from shop.catalog import get_item


def total(skus: list[str]) -> int:
    return sum(price for _, price in map(get_item, skus))
