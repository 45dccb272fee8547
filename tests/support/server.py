"""A real server in a process of its own, and the Slicer plugin's own client for it."""

import importlib.util
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests

from tests.support.images import ROOT

PLUGINS = Path(sys.prefix, "monailabel/plugins/slicer")
WITHOUT_BFLOAT16 = {"ONEDNN_MAX_CPU_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}


def plugin_module(relative):
    spec = importlib.util.spec_from_file_location(Path(relative).stem, PLUGINS / relative)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


plugin = plugin_module("MONAILabel/MONAILabelLib/client.py")


def wait_for(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Server:
    def __init__(self, studies, port, process, scratch, scheme="http"):
        self.log = scratch / "server.log"
        self.studies, self.port, self.process = studies, port, process
        self.url = f"{scheme}://127.0.0.1:{port}"
        self.client = plugin.MONAILabelClient(self.url, str(scratch), "user-xyz")

    def call(self, method, path, **arguments):
        return requests.request(method, self.url + path, timeout=120, verify=False, **arguments)

    def training_ended(self):
        wait_for(lambda: not self.client.train_status(check_if_running=True), 240, "training")
        return self.client.train_status()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(studies, launcher="lungseg", options=(), source=None, settings=None):
    port = free_port()
    command = {
        "lungseg": ["lungseg", "serve", source or studies],
        "monailabel": ["monailabel", "start_server", "--app", ROOT / "apps/lungseg", "--studies", studies],
    }[launcher]
    scratch = studies.parent / f"client-{port}"
    scratch.mkdir()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment |= settings or {}
    log = scratch / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--port", str(port), *options], stdout=output, stderr=output, env=environment, cwd=scratch
        )
    server = Server(studies, port, process, scratch, "https" if "--tls" in options else "http")

    def answers():
        assert process.poll() is None, log.read_text()
        try:
            return server.call("GET", "/").status_code in (200, 401)
        except requests.ConnectionError:
            return False

    try:
        wait_for(answers, 120, "the server")
        yield server
    finally:
        for started in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            started.kill()
        process.kill()
        process.wait()
        print(log.read_text()[-6000:], file=sys.stderr)
