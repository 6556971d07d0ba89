kind: batch
job:
  task: >-
    Give the item that the customer wants, and how many.
  files: ["orders/*.txt"]
  each:
    schema:
      type: object
      properties:
        item: {enum: [chair, lamp, mug, pen]}
        quantity: {type: integer}
      required: [item, quantity]
  max_output_tokens: 400
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every input, files: ["orders/*.txt"]}
