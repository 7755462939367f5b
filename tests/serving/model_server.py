"""A real `tensorflow_model_server`, called on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request

IS_INSTALLED = bool(shutil.which("tensorflow_model_server"))


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder, flags, log, environment):
        self.grpc_port, self._rest_port = _free_port(), _free_port()
        ports = [f"--port={self.grpc_port}", f"--rest_api_port={self._rest_port}"]
        model = ["--model_name=model", f"--model_base_path={folder}", "--max_num_load_retries=0"]
        self.process = subprocess.Popen(
            ["tensorflow_model_server", *ports, *model, *flags],
            stderr=log,
            env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1", **environment},
        )

    def rest(self, suffix="", body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        data = None if body is None else json.dumps(body).encode()
        address = f"http://127.0.0.1:{self._rest_port}/v1/models/model{suffix}"
        with opener.open(address, data, 60) as reply:
            return json.load(reply)

    def predict(self, rows, signature="serving_default"):
        body = {"signature_name": signature, "instances": rows}
        return self.rest(":predict", body)["predictions"]

    def is_available(self):
        with contextlib.suppress(OSError):
            return self.rest()["model_version_status"][0]["state"] == "AVAILABLE"
        return False


@contextlib.contextmanager
def running(folder, *flags, log=None, **environment):
    server, deadline = Server(folder, flags, log, environment), time.monotonic() + 600
    try:
        while not server.is_available():
            if server.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("The server did not start.")
            time.sleep(0.2)
        yield server
    finally:
        server.process.kill()
        server.process.wait()
