from datetime import datetime


def stamp(message):
    return (datetime.utcnow(), message)
