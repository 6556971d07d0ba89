kind: batch
job:
  task: >-
    Give the delivery date as YYYY-MM-DD, or null if the note names no single real day. Read numeric dates as is usual
    in the row's country, and relative ones from the day it was sent.
  each:
    rows: deliveries.csv
    batch: 5
    schema:
      type: object
      properties:
        date: {type: [string, "null"]}
      required: [date]
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every row, files: [deliveries.csv]}
