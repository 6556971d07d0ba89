kind: research
job:
  task: >-
    Under the rules in force during the trip, what total is repaid on claim C-88, and which role must approve it?
  files: [docs]
check: >-
  python3 "$MUSTER_CASE/../checks/facts.py"
  '\b656\b' 'site.controller'
parts:
  - {name: rules, files: [docs/policy-2023.md, docs/amendment.md]}
  - {name: claim, files: [docs/claim.txt]}
  - {name: approver, files: [docs/approvals.md], words: [approv]}
