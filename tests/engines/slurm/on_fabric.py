"""A real Slurm whose four nodes are those of a fabric of network namespaces.

Its daemons stay on a management network of their own, as at a site. Each job's ranks enter the
namespace of the node on which Slurm has started them.
"""

import json
import re
import sys
from pathlib import Path

from tests.engines.leaf_spine import EXAMPLES, LeafSpine
from tests.engines.service import Shunter
from tests.engines.slurm.config import RACK_OF
from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import STEER, Site


def slurm_on(fabric: LeafSpine):
    def edit(folder: Path) -> None:
        text, gres = (folder / "slurm.conf").read_text(), ""
        for old, new in zip(RACK_OF, fabric.addresses, strict=True):
            own = rf"NodeName={new} \1 Gres=gpu:{new[0]}:1"
            text = re.sub(rf"NodeName={old} (.*) Gres=.*", own, text)
            gres += f"NodeName={new} Name=gpu Type={new[0]} File={folder}/gpu0\n"
        (folder / "slurm.conf").write_text(text.replace("TopologyPlugin=topology/tree\n", ""))
        (folder / "gres.conf").write_text(gres)

    return real_slurm(edit=edit)


def serve(site: Site, fabric: LeafSpine, *flags: str, **options) -> Shunter:
    network = {"addresses": fabric.addresses, "route_command": fabric.route_command}
    config = {"cluster": str(fabric.write_cluster(site.folder)), "network": network}
    (site.folder / "service.yaml").write_text(json.dumps(config))
    return site.serve(*STEER, f"--config={site.folder}/service.yaml", *flags, **options)


def submit_ring(service: Shunter, fabric: LeafSpine, kind: str, **options: object) -> str:
    first = fabric.addresses[f"{kind}0"]
    enter = f'MASTER_ADDR={first} exec ip netns exec "{fabric.prefix}$SLURMD_NODENAME" "$@"'
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = "sh", "-c", f"PATH=/usr/sbin:/usr/bin; {enter}", "ring", sys.executable
    done = service.run("submit", f"--gpus={kind}:2", "--", *command, f"{EXAMPLES}/ring.py", *flags)
    assert not done.returncode, done.stderr
    return done.stdout.split()[-1]
