kind: research
job:
  task: >-
    Which backup vendor is the cheapest that meets our requirements? Give its total cost for the first year at current
    prices, and how much less that is than the next cheapest that qualifies.
  files: [docs]
check: >-
  python3 "$MUSTER_CASE/../checks/facts.py"
  'notacloud' '\b5[ .]?150\b' '\b610\b'
parts:
  - {name: requirements, files: [docs/requirements.md]}
  - {name: quotes, files: [docs/fakevault.md, docs/mockstore.md, docs/notacloud.md], words: [cost, price, pricing, quote]}
  - {name: price change, files: [docs/mail.txt]}
