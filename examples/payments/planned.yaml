# The same migration with a plan of your own: `models` and `events` in parallel, then `service`, then `api`.
task: >-
  Migrate the payments module from dictionaries and callbacks to dataclasses and one EventBus,
  with money in integer cents. Give the new text of every file.
files: [payments/*.py]
plan:
  conventions:
    - Money is an int of cents, never a float.
    - Events go through EventBus.publish(event).
    - The output is the whole new text of the file, with no fence around it.
  subtasks:
    - id: models
      instruction: Replace the payment dictionary with a Payment dataclass.
      files: [payments/models.py]
      done_when: Payment has an id, cents and a status.
    - id: events
      instruction: Replace the list of callbacks with an EventBus class and an event dataclass per kind.
      files: [payments/events.py]
      done_when: Handlers subscribe by the event's class.
    - id: service
      instruction: Rewrite the service as a class that uses the new Payment and is given an EventBus.
      files: [payments/service.py]
      depends_on: [models, events]
    - id: api
      instruction: Update the handlers for the new service. Requests and responses keep their fields.
      files: [payments/api.py]
      depends_on: [service]
