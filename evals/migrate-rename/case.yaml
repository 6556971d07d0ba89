kind: migration
job:
  task: >-
    Rename catalog.get_item to find_product, and update every use and mention. Leave no alias. Other functions, and
    the command names that users type, stay as they are.
  repo: project
  files: ["shop/*.py", README.md]
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: definition, files: [shop/catalog.py]}
  - {name: callers, files: [shop/cart.py, shop/commands.py]}
  - {name: docs, files: [README.md]}
