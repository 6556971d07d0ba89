kind: batch
job:
  task: >-
    Triage the ticket by what the customer needs now. Queues: billing (charges and invoices), access (signing in and
    permissions), bug (something else is broken), feature (something new). It is urgent only if several people cannot
    work at all or data is being lost, whatever its tone.
  files: ["tickets/*.txt"]
  each:
    schema:
      type: object
      properties:
        queue: {enum: [billing, access, bug, feature]}
        urgent: {type: boolean}
      required: [queue, urgent]
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every input, files: ["tickets/*.txt"]}
