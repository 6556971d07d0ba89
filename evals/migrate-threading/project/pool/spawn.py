import threading


def prepare(number: int) -> threading.Thread:
    thread = threading.Thread()
    thread.setName(f"worker-{number}")
    thread.setDaemon(True)
    return thread
