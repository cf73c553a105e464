"""An inventory of three OpenSSH nodes. In a test file: `fleet = pytest.fixture(three_nodes)`."""

from hive.cluster import Shell
from hive.core import select
from hive_testing.processes import free_port


class Fleet:
    """The nodes gpu1, gpu2 and gpu3, each with its own home folder."""

    def __init__(self, servers, config):
        self.servers = servers
        self.homes = [server.home for server in servers]
        self.config = config
        config.write_text("".join(server.config(f"gpu{n}") for n, server in enumerate(servers, 1)))

    def shell(self, on="all"):
        return Shell(select(on))

    def add_dead_node(self):
        """Put an unreachable node named dead first in the inventory."""
        table = f'[nodes.dead]\naddress = "127.0.0.1"\nport = {free_port()}\n'
        self.config.write_text(table + self.config.read_text())

    def another_machine(self, folder):
        """Return the environment variables of a client with the same config and no other state."""
        folder.mkdir()
        (folder / "hive.toml").write_text(self.config.read_text())
        return {"HIVE_HOME": str(folder), "HOME": str(folder)}


def three_nodes(openssh, hive_home):
    return Fleet([openssh() for _ in range(3)], hive_home / "hive.toml")
