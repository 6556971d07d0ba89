kind: research
job:
  task: >-
    Which change caused the checkout outage of 14 May, for how many minutes did checkout fail, and how many orders
    were lost for good?
  files: [docs]
check: >-
  python3 "$MUSTER_CASE/../checks/facts.py"
  '\b4417\b' '\b47\b|forty.seven' '\b415\b'
parts:
  - {name: cause, files: [docs/changes.log], words: [cause, change, why]}
  - {name: duration, files: [docs/alerts.log], words: [minute, duration, long, time]}
  - {name: loss, files: [docs/finance.md], words: [order, lost, loss]}
