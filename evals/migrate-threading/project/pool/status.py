import threading


def describe() -> tuple[str, bool, int]:
    me = threading.currentThread()
    return me.getName(), me.isDaemon(), threading.activeCount()
