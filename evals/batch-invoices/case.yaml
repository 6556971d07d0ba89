kind: batch
job:
  task: >-
    Extract the document's own number, its currency, and the amount still due after tax, discounts and payments. A
    credit is negative.
  files: ["invoices/*.txt"]
  each:
    schema:
      type: object
      properties:
        number: {type: string}
        currency: {enum: [USD, EUR, GBP]}
        due: {type: number}
      required: [number, currency, due]
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every input, files: ["invoices/*.txt"]}
