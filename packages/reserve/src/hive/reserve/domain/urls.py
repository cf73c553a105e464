"""A server's URL, in the one spelling under which its token is kept."""

import ipaddress
import re
from urllib.parse import urlsplit

_USUAL_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:-]+")


def server_url(text: str) -> str:
    """Raises `ValueError`. A bare host means HTTPS, and a page of the web app means its server."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        port, host = parts.port, parts.hostname or ""
    except ValueError:
        raise ValueError("its host or port cannot be read") from None
    if parts.scheme not in _USUAL_PORTS or not _HOST.fullmatch(host):
        raise ValueError("it should be an address such as https://hive.lab.example")
    if "@" in parts.netloc or parts.query or not text.isprintable() or " " in parts.path:
        raise ValueError("it should have no user, password, query or space")
    host = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, _USUAL_PORTS[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}{parts.path.rstrip('/')}"


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
