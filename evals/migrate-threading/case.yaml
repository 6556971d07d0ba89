kind: migration
job:
  task: >-
    Replace the camelCase functions and methods of the threading module, deprecated since Python 3.10, with their
    current forms. Keep the behaviour, and the names that this project defines.
  repo: project
  files: ["pool/*.py"]
  each: {batch: 1}
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: spawn, files: [pool/spawn.py]}
  - {name: status, files: [pool/status.py]}
  - {name: gate, files: [pool/gate.py]}
