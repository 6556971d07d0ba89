kind: migration
job:
  task: >-
    Turn every function that takes callbacks into an async function of the same name, with its other parameters
    unchanged. It returns what it passed to on_done, and raises what it passed to on_error.
  repo: project
  files: ["feed/*.py"]
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: store, files: [feed/store.py]}
  - {name: profiles, files: [feed/profiles.py]}
  - {name: page, files: [feed/page.py]}
