# A model fixes one file, and the branch is made only if the tests pass.
# Copy this folder and commit it to a repository of its own first, as scripts/demo does.
task: Fix is_leap, which takes 1900 for a leap year. A year that divides by 100 is one only if it also divides by 400.
repo: .
files: [dates.py]
each:
  check: python3 -B -m unittest -q
