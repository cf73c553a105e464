"""A server's part of `hive doctor`."""

import stat
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

from hive.core import Diagnosis, fold_names, format_duration, load_inventory
from hive.reserve.client.http.accounts import RemoteAccounts
from hive.reserve.client.http.connect import login_to, transport_for
from hive.reserve.client.http.nodes import ServersNodes
from hive.reserve.client.http.transport import own_version
from hive.reserve.client.logins import logins_file
from hive.reserve.domain.urls import host_of, is_loopback
from hive.reserve.settings import ReserveSettings

_MOST_SKEW = timedelta(seconds=30)


def examine_server(url: str, settings: ReserveSettings) -> Iterator[Diagnosis]:
    with closing(transport_for(login_to(url), settings)) as server:
        accounts = RemoteAccounts(server)
        me, about = accounts.me(), accounts.server()
        skew = abs(about.now - datetime.now(UTC))
        nodes = ServersNodes(server).refresh(me.name)
    yield Diagnosis("ok", f"{url} runs {about.version}, and knows you as the {me.role} {me.name}.")
    if about.version != own_version():
        remedy = f"If a command fails, install hivectl-reserve=={about.version[:40]}."
        yield Diagnosis("warning", f"This hive is {own_version()}.", remedy=remedy)
    if url.startswith("http:") and not is_loopback(host_of(url)):
        remedy = "Ask its admin for an https:// address."
        yield Diagnosis("warning", "Your token travels without TLS.", remedy=remedy)
    if skew > _MOST_SKEW:
        message = f"Its clock and this machine's differ by {format_duration(skew)}."
        yield Diagnosis("warning", message, remedy="Switch on time synchronisation on both.")
    if (path := logins_file()).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        remedy = "Run `hive reserve login` again, which replaces the token."
        yield Diagnosis("warning", f"Others may read your token in {path}.", remedy=remedy)
    inventory = load_inventory()
    if hidden := fold_names(node.name for node in nodes if not inventory.by_id(node.id)):
        message = f"Nodes of your own hide the server's {hidden}."
        yield Diagnosis("warning", message, remedy="Give your cluster another name.")
