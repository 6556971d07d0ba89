import threading


class Gate:
    def __init__(self) -> None:
        self.event = threading.Event()

    def isSet(self) -> bool:
        return self.event.isSet()
