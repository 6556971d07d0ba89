# Settings for the Compose file's coordinator and workers: docs/settings.md.
providers: {}
models: {}
