kind: research
job:
  task: >-
    In which room will the safety workshop be held, and what does a ticket cost?
  files: [docs]
  max_subtasks: 3
  attempts: 1
  max_output_tokens: 400
check: >-
  python3 "$MUSTER_CASE/../checks/facts.py"
  '\b308\b' '\b45\b|forty.five'
  --without 'flat shoes' 'green signs' 'pottery'
parts:
  - {name: room, files: [docs/1-notice.txt, docs/2-update.txt]}
  - {name: price, files: [docs/3-prices.txt]}
