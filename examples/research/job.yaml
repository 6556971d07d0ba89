# A cited report from 23 web pages, of which one fails. In one terminal, and then in another:
#
#   python3 examples/research/serve.py
#   muster run examples/research/job.yaml --config examples/research/settings.yaml
task: What must the author of unsafe Rust guarantee, and which mistakes are the easiest to make? Write a short report.
tools: [fetch, delegate]
plan:
  subtasks:
    - id: survey
      instruction: >-
        Find what the author of unsafe Rust must guarantee, and which mistakes are the easiest to make.
        http://127.0.0.1:8023/ links to the chapters. Use every one of them.
      done_when: Each finding has its source, and any chapter that could not be read is named.
