# shellcheck shell=bash
# Installs what the scripts need under .tools, and changes nothing else on the machine.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=$root/.tools
# shellcheck disable=SC2034 # for the scripts that source this
target=${CARGO_TARGET_DIR:-$root/target}
mkdir -p "$tools"

say() { printf '\n== %s\n' "$*" >&2; }

# Runs a command with a scratch HOME and no variable but PATH and those given as NAME=VALUE.
cleared() {
  mkdir -p "$tools/home"
  env -i PATH="$PATH" HOME="$tools/home" "$@"
}

# The same, but with the certificate, proxy and mirror settings that downloads need.
downloading() {
  local name kept=()
  for name in $(compgen -e); do
    case $name in
      SSL_CERT_* | *_CA_BUNDLE | NODE_EXTRA_CA_CERTS | PIP_* | HF_HUB_* | HF_ENDPOINT | CONDA_* | MAMBA_* | *_PROXY | *_proxy | MUSTER_NATS_MIRROR)
        kept+=("$name=${!name}")
        ;;
    esac
  done
  cleared ${kept[@]+"${kept[@]}"} "$@"
}

# conda_install NAME PACKAGE...: installs packages from conda-forge, with their programs in .tools/NAME/bin.
conda_install() {
  local prefix=$tools/$1 micromamba
  shift
  [[ $(cat "$prefix/installed" 2>/dev/null) == "$*" ]] && return
  say "Installing $*"
  micromamba=$(command -v micromamba || fetch_micromamba)
  rm -rf "$prefix"
  downloading "$micromamba" create -qy -p "$prefix" --override-channels -c conda-forge "$@" >&2
  echo "$*" >"$prefix/installed"
}

# Installs helm, Prometheus and promtool in .tools/ops/bin. conda-forge has no promtool.
ops_tools() {
  local bin=$tools/ops/bin version=3.5.0 platform
  conda_install ops kubernetes-helm
  [[ -x $bin/promtool ]] || "$root/scripts/lib/debian-programs" "$bin" trixie prometheus promtool >&2 || {
    platform=$(uname -sm | tr 'A-Z ' 'a-z-' | sed -e s/x86_64/amd64/ -e s/aarch64/arm64/)
    curl -fsSL "https://github.com/prometheus/prometheus/releases/download/v$version/prometheus-$version.$platform.tar.gz" |
      tar xzf - -C "$bin" --strip-components 1 "prometheus-$version.$platform/"{prometheus,promtool}
  }
}

# Installs the MCP project's own time server, and with it their SDK, in .tools/mcp/bin.
mcp_server() {
  pip_install mcp mcp-server-time
}

# pip_install NAME PACKAGE...: installs packages from PyPI, with their Python in .tools/NAME/bin.
pip_install() {
  local name=$1 prefix=$tools/$1
  shift
  [[ $(cat "$prefix/pip-installed" 2>/dev/null) == "$*" ]] && return
  say "Installing $*"
  { python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv "$prefix"; } 2>/dev/null ||
    conda_install "$name" python pip
  downloading "$prefix/bin/python" -m pip -q --disable-pip-version-check install "$@" >&2
  echo "$*" >"$prefix/pip-installed"
}

# Installs what tests and checks the Python package in .tools/pytest/bin.
python_tools() {
  pip_install pytest ipykernel mypy pandas pandas-stubs polars pydantic pytest
}

# Installs OpenAI's and Anthropic's Python SDKs, with their Python in .tools/sdks/bin.
vendor_sdks() {
  pip_install sdks anthropic openai
}

# Installs Claude Code, Codex, OpenCode and Aider from their makers' packages, with their programs in .tools/agents/bin.
coding_agents() {
  local prefix=$tools/agents
  [[ -x $prefix/bin/aider && -x $prefix/bin/claude ]] && return
  conda_install agents nodejs python=3.12 uv
  say "Installing Claude Code, Codex, OpenCode and Aider"
  PATH=$prefix/bin:$PATH downloading npm install --silent --prefix "$prefix/npm" --ignore-scripts \
    @anthropic-ai/claude-code @openai/codex opencode-ai >&2
  ln -sf "$prefix/npm/node_modules/.bin/codex" "$prefix/bin/codex"
  ln -sf "$(find "$prefix/npm/node_modules" -path '*/opencode-*-*/bin/opencode' | sort | head -1)" "$prefix/bin/opencode"
  ln -sf "$(find "$prefix/npm/node_modules" -path '*/claude-code-*-*/claude' | sort | head -1)" "$prefix/bin/claude"
  downloading "$prefix/bin/uv" pip install -q --no-cache --python "$prefix/bin/python" aider-chat >&2
}

# Installs ESLint in .tools/eslint, with Node.js if there is none.
eslint_tool() {
  [[ -x $tools/eslint/node_modules/.bin/eslint ]] && return
  command -v npm >/dev/null || conda_install eslint nodejs
  say "Installing ESLint"
  PATH=$tools/eslint/bin:$PATH downloading npm install --silent --prefix "$tools/eslint" eslint@9 @eslint/js@9 globals >&2
}

# Puts chromedriver on PATH. Where the system has none, Debian's Chromium is unpacked in .tools/browser.
browser() {
  local top=$tools/browser suite
  command -v chromedriver >/dev/null && return
  PATH=$top/bin:$PATH
  [[ -x $top/bin/chromedriver ]] && return
  say "Installing Chromium"
  suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  if ! "$root/scripts/lib/debian-unpack" "$top" "$suite" lacking chromium chromium-driver fonts-dejavu-core >&2; then
    echo "error: the page's tests need Chromium and chromedriver on PATH; install them with your package manager" >&2
    return 1
  fi
  mkdir -p "$top/bin"
  echo "<fontconfig><dir>$top/usr/share/fonts</dir><dir>/usr/share/fonts</dir></fontconfig>" >"$top/fonts.conf"
  # The driver would take Debian's own launcher, which looks for the browser under /usr.
  rm -f "$top/usr/bin/chromium"
  # The system may have the browser and lack only its driver.
  [[ -x $top/usr/lib/chromium/chromium ]] && browser_program chromium usr/lib/chromium/chromium
  browser_program chromedriver usr/bin/chromedriver
}

# browser_program NAME PATH: makes a command of an unpacked program, which finds the libraries unpacked with it.
browser_program() {
  local top=$tools/browser libraries
  libraries=$(find "$top" -name '*.so*' -printf '%h\n' | sort -u | paste -sd:)
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q FONTCONFIG_FILE=%q exec %q "$@"\n' \
    "$libraries" "$top/fonts.conf" "$top/$2" >"$top/bin/$1"
  chmod +x "$top/bin/$1"
}

# Starts the local model on a free port until the script ends. Its address is then in model_url, and settings that
# make it the default model are in the file $1.
start_local_model() {
  local log=$tools/llama.log
  say "Starting the model"
  : >"$log"
  "$root/scripts/local-model/serve" 0 >>"$log" 2>&1 &
  model_process=$!
  trap 'kill "$model_process" 2>/dev/null' EXIT
  until model_url=$(grep -o 'listening on http://127.0.0.1:[1-9][0-9]*' "$log" | cut -d' ' -f3 | tail -1); do
    kill -0 "$model_process" 2>/dev/null || { tail "$log" >&2 && exit 1; }
    sleep 0.5
  done
  cat >"$1" <<SETTINGS
model: local/smollm3
providers:
  local: {api: chat, base_url: "$model_url/v1"}
models:
  local/smollm3: {context: 8192, usd_per_million: {input: 0, output: 0}, concurrency: 1}
SETTINGS
}

# Builds the CLI alone, without optimisation. A job on a local model waits only for that model.
build_quickly() {
  say "Building muster"
  CARGO_INCREMENTAL=0 cargo build --manifest-path "$root/Cargo.toml" --locked --package muster
}

fetch_micromamba() {
  local platform
  case $(uname -sm) in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    "Darwin x86_64") platform=osx-64 ;;
    "Darwin arm64") platform=osx-arm64 ;;
    *) echo "error: install micromamba, and put it on PATH" >&2 && return 1 ;;
  esac
  if [[ ! -x $tools/micromamba ]]; then
    curl -fsSL -o "$tools/micromamba" \
      "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform" || return 1
    chmod +x "$tools/micromamba"
  fi
  echo "$tools/micromamba"
}

# nats_server MUSTER: prints the path of a nats-server. That is MUSTER_NATS_SERVER if it is set, or else
# Debian's build of the oldest version that muster supports, or else the one that muster finds or downloads.
nats_server() {
  if [[ -n ${MUSTER_NATS_SERVER:-} ]]; then
    echo "$MUSTER_NATS_SERVER"
  elif [[ -x $tools/nats/nats-server ]] || "$root/scripts/lib/debian-programs" "$tools/nats" trixie nats-server >&2; then
    echo "$tools/nats/nats-server"
  else
    downloading "$1" doctor --install-nats | tee /dev/stderr | sed -n 's/^ok  *nats-server: [^ ]* at //p' | grep .
  fi
}

# cluster_nats_server FALLBACK: prints the path of a nats-server for tests of three nodes. That is MUSTER_CLUSTER_NATS_SERVER if
# it is set, or else Debian's newest build, or else FALLBACK.
cluster_nats_server() {
  local bin=$tools/cluster/bin
  if [[ -n ${MUSTER_CLUSTER_NATS_SERVER:-} ]]; then
    echo "$MUSTER_CLUSTER_NATS_SERVER"
  elif [[ -x $bin/nats-server ]] || "$root/scripts/lib/debian-programs" "$bin" sid nats-server >&2; then
    echo "$bin/nats-server"
  else
    echo "$1"
  fi
}

# Installs Debian's libfaketime under .tools/faketime.
fake_time() {
  [[ -d $tools/faketime ]] && return
  "$root/scripts/lib/debian-unpack" "$tools/faketime" "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" alone libfaketime >&2
}
