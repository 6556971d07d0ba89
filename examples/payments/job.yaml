# The planner splits this migration and settles the shared decisions. `muster plan job.yaml` shows how.
task: >-
  Migrate the payments module from dictionaries and callbacks to dataclasses and one EventBus,
  with money in integer cents. Give the new text of every file.
files: [payments/*.py]
