from typing import Any
from uuid import uuid4


def new_payment(dollars: float) -> dict[str, Any]:
    return {"id": uuid4().hex, "dollars": dollars, "status": "charged"}
