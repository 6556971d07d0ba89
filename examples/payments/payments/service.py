from typing import Any

from .events import fire
from .models import new_payment

payments: dict[str, dict[str, Any]] = {}


def charge(dollars: float) -> dict[str, Any]:
    payment = new_payment(dollars)
    payments[payment["id"]] = payment
    fire("charged", payment["id"])
    return payment


def refund(payment_id: str) -> None:
    payments[payment_id]["status"] = "refunded"
    fire("refunded", payment_id)
