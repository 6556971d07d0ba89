from shop import catalog

COMMANDS = {"show": "get_item", "count": "get_item_count"}


def run(command: str, *args: str) -> object:
    return getattr(catalog, COMMANDS[command])(*args)
