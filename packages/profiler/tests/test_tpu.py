"""Finding a TPU's workers, against a stand-in whose routes and replies are Google's own model's."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import tpu_v2
from google.cloud.tpu_v2.services.tpu.transports import TpuRestTransport

from hive.core import HiveError, InputError
from hive.profiler import tpu_workers
from hive.profiler.settings import ProfileSettings
from hive_testing.processes import free_port

WHERE = {"zone": "us-central2-b", "project": "lab"}
NODES = "projects/lab/locations/us-central2-b/nodes"
WORKERS = [{"ip_address": f"127.0.0.{n}", "port": 8470} for n in (2, 1)]
TPUS = {
    f"/v2/{NODES}/pod": tpu_v2.Node(state="READY", network_endpoints=WORKERS),
    f"/v2/{NODES}/spot": tpu_v2.Node(state="PREEMPTED", network_endpoints=WORKERS),
    f"/v2/{NODES}/bare": tpu_v2.Node(state="READY"),
}
METADATA = {
    "/computeMetadata/v1/project/project-id": "lab",
    "/computeMetadata/v1/instance/zone": "projects/123/zones/us-central2-b",
}


class Google(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if path in METADATA and self.headers["Metadata-Flavor"] == "Google":
            self.reply(200, METADATA[path])
        elif self.headers["Authorization"] != "Bearer member":
            self.reply(403, json.dumps({"error": {"code": 403, "message": "No tpu.nodes.get."}}))
        elif path in TPUS:
            self.reply(200, tpu_v2.Node.to_json(TPUS[path], use_integers_for_enums=False))
        else:
            self.reply(404, json.dumps({"error": {"code": 404, "message": "Not found."}}))

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def log_in(token):
    secrets = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "unused")
    fresh = {"token": token, "expiry": "2999-01-01T00:00:00Z"}
    Path("login.json").write_text(json.dumps({"type": "authorized_user", **secrets, **fresh}))


@pytest.fixture(autouse=True)
def google(monkeypatch):
    log_in("member")
    with HTTPServer(("127.0.0.1", 0), Google) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"127.0.0.1:{server.server_port}"
        for name in ("CLOUDSDK_CORE_PROJECT", "CLOUDSDK_COMPUTE_ZONE", "GOOGLE_CLOUD_PROJECT"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "login.json")
        monkeypatch.setenv("GCE_METADATA_HOST", address)
        monkeypatch.setenv("HIVE_PROFILE__TPU_ENDPOINT", f"http://{address}")
        yield address
        server.shutdown()


def test_googles_own_client_reads_the_stand_in(google):
    transport = TpuRestTransport(host=f"http://{google}", credentials=AnonymousCredentials())
    node = tpu_v2.TpuClient(transport=transport).get_node(
        name=f"{NODES}/pod", metadata=[("Authorization", "Bearer member")]
    )
    assert node == TPUS[f"/v2/{NODES}/pod"]
    assert ProfileSettings().tpu_endpoint == f"https://{TpuRestTransport.DEFAULT_HOST}"


def test_every_worker_is_found_with_the_master_first():
    assert tpu_workers("pod", **WHERE) == ["127.0.0.2:8466", "127.0.0.1:8466"]
    assert tpu_workers(f"{NODES}/pod", port=9012) == ["127.0.0.2:9012", "127.0.0.1:9012"]


def test_zone_and_project_default_to_this_machines(monkeypatch):
    with pytest.raises(InputError, match="project is not known"):
        tpu_workers("pod")
    monkeypatch.delenv("NO_GCE_CHECK")
    assert len(tpu_workers("pod")) == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("spot", "is PREEMPTED"),
        ("bare", "no worker"),
        ("typo", "no TPU projects/lab/"),
        ("pod?x=../y", "not the name of a TPU"),
    ],
)
def test_a_tpu_that_cannot_be_profiled_says_why(name, cause):
    with pytest.raises(HiveError, match=cause):
        tpu_workers(name, **WHERE)


def test_trouble_with_the_account_or_the_api_is_named(monkeypatch):
    log_in("stranger")
    with pytest.raises(HiveError, match=r"refused .*tpu\.nodes\.get"):
        tpu_workers("pod", **WHERE)
    monkeypatch.setenv("HIVE_PROFILE__TPU_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(HiveError, match="did not answer"):
        tpu_workers("pod", **WHERE)
    Path("login.json").unlink()
    with pytest.raises(HiveError, match="gcloud auth"):
        tpu_workers("pod", **WHERE)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth.transport.requests", None)
    with pytest.raises(HiveError, match=r"hivectl-profiler\[tpu\]"):
        tpu_workers("pod", **WHERE)


def test_the_command_tries_every_worker(hive):
    port = free_port()
    flags = ["--zone", WHERE["zone"], "--project", "lab", "--attempts", "1"]
    failure = hive("profile", "--tpu", f"pod:{port}", *flags, status=1).stderr
    assert all(f"answers at 127.0.0.{n}:{port}" in failure for n in (1, 2))
