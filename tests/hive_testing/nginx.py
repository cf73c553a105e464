"""Real nginx with examples/nginx.conf, on a loopback port and with a certificate of its own."""

import contextlib
import socket
import subprocess

import trustme

from hive_testing import needs
from hive_testing.processes import eventually, free_port

_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextlib.contextmanager
def nginx(folder, upstream):
    """Run nginx as a proxy for `upstream`, and yield its URL with the path prefix."""
    program, port = needs.program("nginx"), free_port()
    certificate = folder / "certificate.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    site = (needs.REPOSITORY / "examples/nginx.conf").read_text()
    for original, replacement in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "http://127.0.0.1:8000": upstream,
        "/etc/ssl/certs/lab.example.pem": certificate,
        "/etc/ssl/private/lab.example.key": certificate,
    }.items():
        assert original in site
        site = site.replace(original, str(replacement))
    temporary = "".join(f"{kind}_temp_path {folder / kind};" for kind in _TEMPORARY)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder / 'pid'}; events {{}}\n"
        f"http {{ access_log off; error_log stderr; {temporary}\n{site}}}"
    )
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(lambda: _listens(port))
            yield f"https://127.0.0.1:{port}/hive"
        finally:
            process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
