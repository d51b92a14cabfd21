from pathlib import Path

import pytest

from shunter.formats.config.service_file import read_service_config
from shunter.formats.config.service_options import parse_address
from shunter.model.errors import InputError


@pytest.mark.parametrize(
    ("text", "host"),
    [("7420", "127.0.0.1"), (":7420", "127.0.0.1"), ("[::1]:7420", "::1"), ("a.b:7420", "a.b")],
)
def test_only_a_written_host_leaves_loopback(text, host):
    assert parse_address(text) == (host, 7420)


def test_paths_are_beside_the_file(tmp_path):
    (tmp_path / "nodes.yaml").touch()
    (tmp_path / "c.yaml").write_text("state: here\ncluster: nodes.yaml\nadmins: [root, 4321]")
    config = read_service_config(tmp_path / "c.yaml")
    assert (config.state, config.cluster) == (tmp_path / "here", str(tmp_path / "nodes.yaml"))
    assert (config.admins, config.listen) == ([0, 4321], None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("lisen: 80", "did you mean 'listen'"),
        ("listen: 70000", "port from 1 to 65535"),
        ("admins: [no-such-user]", "no user"),
        ("teams: absent.yaml", "no file"),
        ("tls: {certificate: c.yaml, key: c.yaml}", "without `listen`"),
    ],
)
def test_faults_name_their_line(tmp_path, line, cause):
    (tmp_path / "c.yaml").write_text(f"policy: fifo\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_service_config(tmp_path / "c.yaml")


def test_the_shipped_file_opens_no_port():
    assert read_service_config(Path(__file__).parents[2] / "deploy/shunter.yaml").listen is None
