# shellcheck shell=bash
# Installs what the scripts need under .tools, and but for Chromium changes nothing else on the machine.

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
  [[ -x $tools/mcp/bin/mcp-server-time ]] && return
  say "Installing mcp-server-time"
  python3 -m venv "$tools/mcp" 2>/dev/null || conda_install mcp python pip
  downloading "$tools/mcp/bin/python" -m pip -q --disable-pip-version-check install mcp-server-time >&2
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

# Chromium needs too many of the system's libraries to be unpacked under .tools, so root gets Debian's packages.
browser() {
  command -v chromedriver >/dev/null && return
  if ((EUID == 0)) && command -v apt-get >/dev/null; then
    say "Installing Chromium"
    apt-get -qq update >&2
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium chromium-driver fonts-dejavu-core >/dev/null
  else
    echo "error: the page's tests need Chromium and chromedriver on PATH; on Debian: sudo apt install chromium-driver" >&2
    return 1
  fi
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
