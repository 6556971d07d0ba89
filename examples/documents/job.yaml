# A model call for each PDF or Word file, with the same fields taken from each. The invoices are made up.
# Afterwards, `muster result RUN --out invoices.xlsx` gives a workbook with a typed column for each field.
task: Read the invoices
files: [inputs]
each:
  instruction: Give this invoice's supplier, its currency, and the total that is due.
  schema:
    type: object
    properties:
      supplier: {type: string}
      currency: {enum: [GBP, EUR, USD]}
      total: {type: number}
    required: [supplier, currency, total]
