from datetime import datetime


def has_expired(deadline):
    return datetime.utcnow() > deadline
