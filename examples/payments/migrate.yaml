# The same migration as edits to the repository, which end on a new branch. The tests fail until it is done.
# In a clone of muster that branch is made in the clone; to keep it apart, copy this folder and commit it on its own.
task: >-
  Migrate the payments module from dictionaries and callbacks to dataclasses and the EventBus in framework.py,
  with money in integer cents. The tests in tests/ describe the result; do not change them.
repo: .
files: [payments/*.py]
checks:
  models: python3 -m unittest tests.test_models
  events: python3 -m unittest tests.test_events
  service: python3 -m unittest tests.test_service
  api: python3 -m unittest tests.test_api
check: python3 -m unittest discover
