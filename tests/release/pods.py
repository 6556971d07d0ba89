"""Starts a rendered chart's containers as processes on loopback, with the chart's commands, variables and files.

Only addresses and paths are replaced. `scripts/test-cluster` tries what needs Kubernetes.
"""

import base64
import contextlib
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

import yaml

Json = dict[str, Any]


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def wait_until_ready(container: Json, address: str) -> None:
    url = f"http://{address}{container['readinessProbe']['httpGet']['path']}"
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return
        time.sleep(0.1)
    raise TimeoutError(f"the {container['name']} never became ready at {url}")


class Chart:
    """Of a release called muster. Its processes end with `running`."""

    def __init__(self, rendered: Path, running: contextlib.ExitStack) -> None:
        objects = filter(None, yaml.safe_load_all(rendered.read_text()))
        self.objects = {(it["kind"], it["metadata"]["name"]): it for it in objects}
        self.running = running
        self.nats = free_address()
        self.api = free_address()

    def start_fleet(self, worker_variables: dict[str, str]) -> None:
        self.start_nats()
        self.start_deployment("muster-coordinator", "coordinator.yaml", self.api, {})
        self.start_deployment("muster-worker-default", "pool-default.yaml", free_address(), worker_variables)

    def start_nats(self) -> None:
        container = self.objects["StatefulSet", "muster-nats"]["spec"]["template"]["spec"]["containers"][0]
        monitor = free_address()
        config = self.objects["ConfigMap", "muster-nats"]["data"]["nats.conf"]
        config = config.replace('"/data"', '"data"').replace("http_port: 8222", f'http: "{monitor}"')
        Path("nats.conf").write_text(f'{config}\nlisten: "{self.nats}"\n')
        self.start([os.environ["MUSTER_NATS_SERVER"], "-c", "nats.conf"], self.variables(container))
        wait_until_ready(container, monitor)

    def start_deployment(self, name: str, settings: str, address: str, more: dict[str, str]) -> None:
        container = self.objects["Deployment", name]["spec"]["template"]["spec"]["containers"][0]
        Path(settings).write_text(self.objects["ConfigMap", "muster"]["data"][settings])
        command = [word.replace("/etc/muster/settings.yaml", settings) for word in container["command"]]
        self.start(command, self.variables(container) | more | {"MUSTER_LISTEN": address})
        wait_until_ready(container, address)

    def run_test(self) -> None:
        """What `helm test` runs."""
        container = self.objects["Pod", "muster-test"]["spec"]["containers"][0]
        command = [word.replace("/tmp/", "./") for word in container["command"]]
        subprocess.run(command, env=self.variables(container) | self.client_variables(), check=True, timeout=300)

    def client_variables(self) -> dict[str, str]:
        return {"MUSTER_SERVER": f"http://{self.api}", "MUSTER_TOKEN": self.secret("muster", "token")}

    def start(self, command: list[str], variables: dict[str, str]) -> None:
        process = self.running.enter_context(subprocess.Popen(command, env=variables))
        self.running.callback(process.kill)

    def secret(self, name: str, key: str) -> str:
        return base64.b64decode(self.objects["Secret", name]["data"][key]).decode()

    def variables(self, container: Json) -> dict[str, str]:
        variables: dict[str, str] = {}
        for entry in container["env"]:
            match entry:
                case {"valueFrom": {"secretKeyRef": reference}}:
                    value = self.secret(reference["name"], reference["key"])
                case {"valueFrom": {"fieldRef": _}}:
                    value = container["name"]
                case _:
                    value = entry["value"]
                    for name, earlier in variables.items():
                        value = value.replace(f"$({name})", earlier)
            variables[entry["name"]] = value
        here = {name: os.environ[name] for name in ("PATH", "HOME")}
        return variables | here | {"MUSTER_NATS": f"nats://{self.nats}", "MUSTER_LISTEN": "127.0.0.1:0"}
