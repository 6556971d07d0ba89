from . import service


def post_charge(request: dict[str, str]) -> dict[str, str]:
    return {"id": service.charge(float(request["amount"]))["id"]}


def post_refund(request: dict[str, str]) -> dict[str, str]:
    service.refund(request["id"])
    return {"status": "refunded"}
