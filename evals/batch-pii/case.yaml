kind: batch
job:
  task: >-
    Say whether the text gives away an email address, and whether it gives away a phone number. An address that is
    spelled out counts. A masked value, or a mere mention, does not.
  each:
    rows: comments.jsonl
    batch: auto
    schema:
      type: object
      properties:
        email: {type: boolean}
        phone: {type: boolean}
      required: [email, phone]
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every row, files: [comments.jsonl]}
