# Three steps in one run: a model grades each ticket, jq keeps the serious ones, and a model sums those up by product.
# The tickets are made up. `muster result RUN --step grade --format csv` shows the first step's records.
task: What do customers complain about?
steps:
  - name: grade
    each:
      rows: tickets.csv
      instruction: "Is this support ticket about a danger to people, a product that is broken, or a question? {text}"
      schema:
        type: object
        properties:
          kind: {enum: [danger, broken, question]}
        required: [kind]
  - name: serious
    jq: select(.kind != "question") | {product, kind, text}
  - name: themes
    reduce:
      by: product
      instruction: "In one sentence, say what is wrong with the {product}."
