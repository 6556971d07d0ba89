kind: batch
job:
  task: >-
    Split the delivery address. Give the number of the building (not of a flat, suite or box), or null if it has none;
    the town as written; the postcode; and the country's two-letter ISO code.
  each:
    rows: addresses.csv
    schema:
      type: object
      properties:
        number: {type: [string, "null"]}
        town: {type: string}
        postcode: {type: string}
        country: {type: string}
      required: [number, town, postcode, country]
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every row, files: [addresses.csv]}
