"""Bare servers on one machine, each with its own network, name, devices and system folders.

Only /home is shared. apt-get, systemctl, ssh and scp are stand-ins, and so is NVML.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.backends.processes import eventually
from tests.engines.isolation import ENDS_WITH_US, kill_all_within, own_network
from tests.engines.slurm.programs import INSTALLED, plugins

ROOT = Path(__file__).parents[3]
RESEARCHER = "ann"
PATH = f"/usr/local/bin:{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"

_BOOT = """set -e
hostname {name}
mkdir {own} && mount -t tmpfs none {own}
for folder in {overlaid}; do
    upper={own}/upper$folder work={own}/work$folder
    mkdir -p -m 755 $upper $work
    mount -t overlay none -o lowerdir=$folder,upperdir=$upper,workdir=$work $folder
done
for folder in /dev /run /srv /usr/local/bin /var/lib /var/log; do
    mount -t tmpfs -o mode=755 none $folder
done
mount --bind {shared}/home /home
for device in null:3 zero:5 random:8 urandom:9 {gpu_files}; do
    mknod -m 666 /dev/${{device%:*}} c 1 ${{device#*:}}
done
mkdir -m 1777 /dev/shm
ln -s /proc/self/fd /dev/fd
cp {shared}/bin/* /usr/local/bin
echo {gpus} >/run/gpus.json
rm -f /etc/hosts /etc/resolv.conf
cp {shared}/hosts /etc/hosts
echo 'hosts: files' >/etc/nsswitch.conf
awk -F: '$3 < 1000 || $3 == 65534' /etc/passwd >/run/passwd && cp /run/passwd /etc/passwd
echo {researcher}:x:1500:1500::/home/{researcher}:/bin/sh >>/etc/passwd
echo {researcher}:x:1500: >>/etc/group
echo $$ >{shared}/{name}.pid
exec sleep infinity
"""

# As Debian's packages and their scripts leave a server.
_APT_GET = """for each in munge:64031 slurm:64030; do
    echo ${{each%:*}}:x:${{each#*:}}:${{each#*:}}::/nonexistent:/usr/sbin/nologin >>/etc/passwd
    echo ${{each%:*}}:x:${{each#*:}}: >>/etc/group
done
install -d -m 700 -o munge -g munge /etc/munge /var/log/munge
install -d -m 711 -o munge -g munge /var/lib/munge
install -d -o slurm -g slurm /var/log/slurm /var/lib/slurm/slurmctld /var/lib/slurm/slurmd
install -d /etc/slurm /etc/systemd/system
ln -s {plugins} /{plugins_place}
for program in {installed}/programs/*; do
    case $program in */programs/slurm* | */munged) place=sbin ;; *) place=bin ;; esac
    ln -s $program /usr/$place
done
for unit; do
    cp {installed}/usr/lib/systemd/system/$unit.service /etc/systemd/system 2>/dev/null
done
true
"""

_SYSTEMCTL = """[ "$1" = restart ] || [ "$1" = stop ] || exit 0
verb=$1
shift
for unit; do
    key() {{ sed -n "s/^$1=//p" /etc/systemd/system/$unit.service; }}
    if old=$(cat /run/$unit.group 2>/dev/null); then
        kill -s TERM -- -$old
        while grep -qs '^State:.[^Z]' /proc/$(cat /run/$unit.main)/status; do sleep 0.1; done
        rm /run/$unit.group
    fi
    [ $verb = restart ] || continue
    user=$(key User)
    for folder in $(key RuntimeDirectory); do install -d -o ${{user:-root}} /run/$folder; done
    for folder in $(key StateDirectory); do install -d -m 711 /var/lib/$folder; done
    command=$(key ExecStart | sed 's/--systemd/-D/; s/munged/munged --foreground/')
    again=$([ -n "$(key Restart)" ] && echo 'sleep 1' || echo break)
    as="setpriv --reuid ${{user:-root}} --regid ${{user:-root}} --init-groups"
    setsid sh -c "echo \\$\\$ >/run/$unit.group; cd /
        until $as $command & echo \\$! >/run/$unit.main; wait \\$!; do $again; done" \\
        >>/var/log/$unit.journal 2>&1 </dev/null &
    sleep 0.5
done
"""

_SHUNTER = """exec {python} -c '
import json, sys
if sys.argv[1:] == ["setup", "node"]:
    sys.path.append("{root}")
    from pytest import MonkeyPatch
    from tests.backends.nvml import install_nvml
    install_nvml(MonkeyPatch(), json.load(open("/run/gpus.json")))
from shunter.cli.app import main
main()' "$@"
"""

_PROGRAMS = {
    "apt-get": _APT_GET,
    "systemctl": _SYSTEMCTL,
    "shunter": _SHUNTER,
    "ssh": 'at=$(cat {shared}/$1.pid); shift; nsenter -t $at -n -u -m sh -c "cd /srv; $*"',
    "scp": 'tar -c "$2" | ssh "${{3%:}}" tar -x',
}


class Servers:
    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, folder / "home" / RESEARCHER
        self._holders: dict[str, subprocess.Popen] = {}

    def run(self, server: str, script: str, user: str = "root") -> subprocess.CompletedProcess:
        home = "/srv" if user == "root" else f"/home/{user}"
        enter = "nsenter", "-t", str(self._holders[server].pid), "-n", "-u", "-m"
        ids = "setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"
        return subprocess.run(
            [*enter, *ids, "sh", "-ec", f"cd {home}\n{script}"],
            env={"PATH": PATH, "HOME": home, "COLUMNS": "200"},
            capture_output=True,
            text=True,
            timeout=180,
        )

    def ok(self, server: str, script: str, user: str = "root") -> str:
        done = self.run(server, script, user)
        logs = done.returncode and self.run(server, "tail /var/log/*.journal").stdout
        assert not done.returncode, f"{done.stdout}{done.stderr}{logs}"
        return done.stdout

    def boot(self, gpus: dict[str, list[str]]) -> None:
        self._write_shared(list(gpus))
        _ip("link add lab type bridge", "link set lab up")
        # Python may lie in a folder that only root opens.
        places = {Path(sys.base_prefix).resolve(), Path(sys.prefix), ROOT}
        closed = {up for it in places for up in it.parents if not up.stat().st_mode & 1}
        for number, (name, products) in enumerate(gpus.items(), 1):
            cards = [[product, f"GPU-{name}-{at}", 24576] for at, product in enumerate(products)]
            script = _BOOT.format(
                name=name,
                overlaid=" ".join(map(str, ["/etc", "/usr", *closed])),
                own=self.folder / name,
                shared=self.folder,
                gpu_files=" ".join(f"nvidia{7 - at}:3" for at in range(len(cards))),
                gpus=shlex.quote(json.dumps(cards)),
                researcher=RESEARCHER,
            )
            unshare = "unshare", "--net", "--uts", "--mount", "--propagation=private"
            holder = subprocess.Popen([*ENDS_WITH_US, *unshare, "sh", "-c", script])
            self._holders[name], booted = holder, self.folder / f"{name}.pid"
            eventually(lambda: booted.exists() or holder.poll() is not None)  # noqa: B023
            if holder.poll() is not None:
                raise OSError(f"the server {name} did not boot")
            _ip(f"link add {name} type veth peer eth0 netns {holder.pid}")
            _ip(f"link set {name} master lab up")
            links = "ip link set lo up; ip link set eth0 up"
            self.ok(name, f"ip address add 192.0.2.{number}/24 dev eth0; {links}")

    def halt(self) -> None:
        for holder in self._holders.values():
            if holder.poll() is None:
                # The file keeps the namespace, and so its number, until all in it are gone.
                with (link := Path(f"/proc/{holder.pid}/ns/net")).open("rb"):
                    namespace = link.readlink()
                    eventually(lambda: not kill_all_within(namespace))  # noqa: B023
            holder.wait()

    def _write_shared(self, names: list[str]) -> None:
        hosts = "".join(f"192.0.2.{number} {name}\n" for number, name in enumerate(names, 1))
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        self.home.mkdir(parents=True)
        os.chown(self.home, 1500, 1500)
        (self.folder / "bin").mkdir()
        values = {"shared": self.folder, "python": sys.executable, "root": ROOT}
        values |= {"installed": INSTALLED, "plugins": plugins()}
        for name, text in _PROGRAMS.items():
            script = text.format(**values, plugins_place=plugins().relative_to(INSTALLED))
            (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / "bin" / name).chmod(0o755)


def _ip(*commands: str) -> None:
    for words in commands:
        subprocess.run(["ip", *words.split()], check=True, timeout=60)


@contextmanager
def bare_servers(gpus: dict[str, list[str]]) -> Iterator[Servers]:
    """With these products, by server. Raises OSError."""
    with TemporaryDirectory(prefix="shunter-lab-") as name, own_network():
        Path(name).chmod(0o755)
        servers = Servers(Path(name))
        try:
            servers.boot(gpus)
            yield servers
        finally:
            servers.halt()
