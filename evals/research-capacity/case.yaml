kind: research
job:
  task: >-
    How many pallets can the depots that will be open on 1 October hold in all, and by how many pallets does that fall
    short of the latest forecast for October?
  files: [docs]
  tools: [read, search]
  citations: false
check: >-
  python3 "$MUSTER_CASE/../checks/facts.py"
  '\b2[ .]?965\b' '\b435\b'
parts:
  - {name: capacity, files: [docs/depots.csv, docs/leases.md, docs/works.md]}
  - {name: demand, files: [docs/forecast-a.md], words: [forecast, demand]}
