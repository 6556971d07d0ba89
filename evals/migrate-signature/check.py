import inspect

from billing import invoice, money, refund, statement

parameters = inspect.signature(money.show).parameters
assert list(parameters) == ["cents", "currency"], "show has other parameters"
assert parameters["currency"].kind is inspect.Parameter.KEYWORD_ONLY
assert parameters["currency"].default is inspect.Parameter.empty
assert money.show(5, currency="EUR") == "€0.05"
assert invoice.line("Lamp", 19.99) == "Lamp: $19.99"
assert refund.notice(1250) == "Refund -€12.50"
assert statement.column([0.29, -4.35, 0]) == ["$0.29", "-$4.35", "$0.00"]
