# A model call per row, each checked against a schema. The reviews are made up.
# Afterwards, `muster result RUN --format csv` gives the table with the new columns.
task: Label the product reviews
each:
  rows: reviews.csv
  instruction: "Label this review of a {product}: {review}"
  schema:
    type: object
    properties:
      sentiment: {enum: [positive, mixed, negative]}
      topic: {type: string, description: "What the review is about, in a word or two"}
    required: [sentiment, topic]
