kind: migration
job:
  task: >-
    Replace each conf/NAME.ini with conf/NAME.json, and delete the INI files. A section becomes an object that also
    holds the defaults that it inherited, and DEFAULT goes. Use JSON numbers and booleans, and a list for hosts.
    settings.load must read the JSON and return what it does now, without configparser.
  repo: project
  files: ["conf/*.ini", settings.py]
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: development, files: [conf/dev.ini]}
  - {name: production, files: [conf/prod.ini]}
  - {name: loader, files: [settings.py]}
