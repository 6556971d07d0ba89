kind: research
job:
  task: >-
    Which production service is still exposed to advisory ADV-31, which team owns it now, and what is the lowest
    release that fixes it and can still be installed?
  files: [docs]
  tools: [read, search]
  citations: false
check: >-
  python3 "$MUSTER_CASE/../checks/facts.py"
  'ledger.import' 'gneiss' '(?<![\d.])2\.6\.4\b'
  --without 'thumbnailer,production' 'new streaming interface' 'Basalt has'
parts:
  - {name: exposure, files: [docs/advisory.md, docs/inventory.csv]}
  - {name: owner, words: [owner, owns, team]}
  - {name: fix, words: [fix, release, version]}
