kind: migration
job:
  task: >-
    Change money.show(amount, symbol="$") to show(cents, *, currency). cents is an int, and currency is a required
    code, USD or EUR. Update the callers, whose own signatures and output must not change.
  repo: project
  files: ["billing/*.py"]
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: signature, files: [billing/money.py]}
  - {name: invoice, files: [billing/invoice.py]}
  - {name: refund, files: [billing/refund.py]}
  - {name: statement, files: [billing/statement.py]}
