# Commands alone, so it needs no model and no key. Two run in parallel, and a third reads their results.
task: Count the words in the other examples' material
merge: collect
checks:
  number: grep -Eq '^[0-9]+$'
plan:
  subtasks:
    - id: licences
      run: awk '{ words += NF } END { printf "%d", words }' {files}
      files: [../licences/texts/*.txt]
      check: number
    - id: payments
      run: awk '{ words += NF } END { printf "%d", words }' {files}
      files: [../payments/payments/*.py]
      check: number
    - id: total
      # Standard input is {"licences": "…", "payments": "…"}.
      run: grep -Eo '[0-9]+' | awk '{ sum += $1 } END { printf "%d", sum }'
      depends_on: [licences, payments]
      check: number
