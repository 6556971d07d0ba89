kind: migration
job:
  task: >-
    Port these MySQL scripts to SQLite 3.24, in place. They run in the order of their names. Keep the tables, the
    columns, the results and what the schema rejects. Leave no backticks, and none of MySQL's functions.
  repo: project
  files: ["sql/*.sql"]
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: schema, files: [sql/1-schema.sql]}
  - {name: data, files: [sql/2-seed.sql]}
  - {name: report, files: [sql/3-report.sql]}
