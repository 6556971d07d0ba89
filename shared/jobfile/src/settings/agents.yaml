# The outside agents that muster knows, in the form of the settings' `agents`. docs/agents.md explains each key.
# muster confines them, so their own sandboxes, which cannot start inside another, are off.
aider:
  command:
    [aider, --message-file, "{prompt_file}", --yes-always, --no-git, --no-pretty, --no-fancy-input, --no-check-update,
     --no-show-release-notes, --no-show-model-warnings, --no-detect-urls, --no-suggest-shell-commands, --no-auto-lint,
     --no-analytics, --analytics-log, "{scratch}/usage", --chat-history-file, "{scratch}/chat",
     --input-history-file, "{scratch}/input", "{files}"]
  keys: [OPENAI_API_KEY, ANTHROPIC_API_KEY]
  state: [.aider]
  answer: ""
  errors: ['^litellm\.\w+Error']
  usage: {file: usage, input: [/properties/prompt_tokens], output: [/properties/completion_tokens], usd: [/properties/cost]}
  proxy:
    api: chat
    arguments: [--model, "openai/{model}", --openai-api-base, "{url}/v1"]
    variables: {OPENAI_API_KEY: "{token}", LITELLM_LOCAL_MODEL_COST_MAP: "True"}
    # Without a price list of today's, it downloads one.
    files: {.aider/caches/model_prices_and_context_window.json: '{"muster": { } }'}
amp:
  command: [amp, -x, --stream-json]
  keys: [AMP_API_KEY]
  state: [.config/amp, .local/share/amp]
  answer: /result
  errors: ['^\{"type":"result".*"is_error":true']
  usage:
    input: [/message/usage/input_tokens, /message/usage/cache_read_input_tokens, /message/usage/cache_creation_input_tokens]
    output: [/message/usage/output_tokens]
claude:
  command: [claude, -p, --output-format, json, --permission-mode, acceptEdits, --allowedTools, Bash]
  keys: [ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN]
  state: [.claude, .claude.json]
  cap: [--max-budget-usd, "{usd}"]
  answer: /result
  errors: ['^\{.*"is_error":true']
  usage:
    input: [/modelUsage/*/inputTokens, /modelUsage/*/cacheReadInputTokens, /modelUsage/*/cacheCreationInputTokens]
    output: [/modelUsage/*/outputTokens]
    usd: [/total_cost_usd]
  proxy:
    api: messages
    arguments: [--model, "{model}"]
    variables:
      ANTHROPIC_BASE_URL: "{url}"
      ANTHROPIC_AUTH_TOKEN: "{token}"
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
      CLAUDE_CODE_TMPDIR: "{scratch}"
codex:
  command: [codex, exec, --json, --ephemeral, --sandbox, danger-full-access, "-"]
  keys: [CODEX_API_KEY, OPENAI_API_KEY]
  state: [.codex]
  answer: /item/text
  errors: ['^\{"type":"turn\.failed"']
  usage: {input: [/usage/input_tokens], output: [/usage/output_tokens]}
  proxy:
    api: responses
    variables: {MUSTER_AGENT_TOKEN: "{token}"}
    files:
      .codex/config.toml: |
        model = "{model}"
        model_provider = "muster"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false
        [model_providers.muster]
        name = "muster"
        base_url = "{url}/v1"
        env_key = "MUSTER_AGENT_TOKEN"
        wire_api = "responses"
        stream_idle_timeout_ms = 86400000
cursor:
  command: [cursor-agent, -p, --force, --trust, --output-format, json, "Read the file {prompt_file} whole, and do what it says."]
  keys: [CURSOR_API_KEY]
  state: [.cursor, .config/cursor]
  answer: /result
  errors: ['^\{.*"is_error":true']
gemini:
  command: [gemini, -p, "Do the task above.", --output-format, json, --approval-mode, auto_edit, --skip-trust]
  keys: [GEMINI_API_KEY]
  state: [.gemini]
  answer: /response
  errors: ['^  "error": \{']
  usage:
    input: [/stats/models/*/tokens/prompt]
    output: [/stats/models/*/tokens/candidates, /stats/models/*/tokens/thoughts]
opencode:
  command: [opencode, run, --pure, --format, json, --title, muster]
  keys: [OPENAI_API_KEY, ANTHROPIC_API_KEY]
  state: [.config/opencode, .local/share/opencode, .local/state/opencode]
  answer: /part/text
  errors: ['^\{"type":"error"']
  usage:
    input: [/part/tokens/input, /part/tokens/cache/read, /part/tokens/cache/write]
    output: [/part/tokens/output, /part/tokens/reasoning]
    usd: [/part/cost]
  proxy:
    api: chat
    arguments: &opencode-arguments [-m, "muster/{model}"]
    variables: &opencode-variables
      {OPENCODE_DISABLE_AUTOUPDATE: "1", OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_LSP_DOWNLOAD: "1"}
    files:
      .config/opencode/opencode.json: |
        {"provider": {"muster": {"npm": "@ai-sdk/openai-compatible",
          "options": {"baseURL": "{url}/v1", "apiKey": "{token}", "timeout": false}, "models": {"{model}": { } } } } }
    responses:
      api: responses
      arguments: *opencode-arguments
      variables: *opencode-variables
      files:
        .config/opencode/opencode.json: |
          {"provider": {"muster": {"npm": "@ai-sdk/openai",
            "options": {"baseURL": "{url}/v1", "apiKey": "{token}", "timeout": false}, "models": {"{model}": { } } } } }
