kind: batch
job:
  task: >-
    Say which language the message is written in.
  files: ["messages/*.txt"]
  each:
    schema:
      type: object
      properties:
        language: {enum: [English, French, German, Spanish, Italian]}
      required: [language]
  max_output_tokens: 400
check: python3 "$MUSTER_CASE/../checks/labels.py"
parts:
  - {name: every input, files: ["messages/*.txt"]}
