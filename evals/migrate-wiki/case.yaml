kind: migration
job:
  task: >-
    Convert these wiki pages in place. Replace the %title line with YAML front matter that has only a title. Turn
    [[page]] and [[page|text]] into Markdown links to page.md, relative to the linking file. A page's name starts from
    docs/, and is the link's text if none is given. Change nothing else, and nothing in code spans.
  repo: project
  files: ["docs/**/*.md"]
  each: {batch: 1}
check: PYTHONPATH=. python3 -B "$MUSTER_CASE/check.py"
parts:
  - {name: index, files: [docs/index.md]}
  - {name: guides, files: ["docs/guides/*.md"]}
