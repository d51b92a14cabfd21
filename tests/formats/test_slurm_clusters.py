import json
import random
from math import inf

import pytest

from shunter.backends.slurm.importing.cluster_text import cluster_text
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.slurm.cluster_files import read_inventory
from shunter.formats.slurm.gres import gpus_by_kind
from shunter.formats.slurm.switches import parse_switches
from shunter.model.errors import InputError
from shunter.model.fabric import Routing
from shunter.model.host_lists import compress_host_list, expand_host_list
from shunter.model.settings import Settings
from shunter.model.trace import Trace, TraceRow
from shunter.sim.replay import without_needless_guess
from shunter.sim.scenario import Scenario
from tests.data import data_path

NODES = "NodeName=n[1-4] CPUs=8 RealMemory=1000 Gres=gpu:a100:2\n"
TREE = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n"
LISTING = """\
NodeName=g1 Arch=x86_64 CoresPerSocket=8
   CPUAlloc=0 CPUEfctv=30 CPUTot=32 CPULoad=0.72
   Gres=gpu:a100:4(S:0,1),shard:a100:16(S:0-1)
   OS=Linux 6.1 #1 SMP
   RealMemory=9000 AllocMem=0
   MemSpecLimit=1000
   State=DOWN+DRAIN ThreadsPerCore=2
   Partitions=gpu,all
   Reason=was Gres=gpu:8 [root@2026-01-01T00:00:00]

NodeName=c1 CoresPerSocket=8
   CPUAlloc=0 CPUTot=16 CPULoad=N/A
   Gres=(null)
   RealMemory=4000
   State=IDLE
   Partitions=all

NodeName=login CoresPerSocket=8
   CPUAlloc=0 CPUTot=16
   RealMemory=4000
   State=IDLE
   Reason=not in Partitions=all
"""


@pytest.fixture
def site(tmp_path):
    """Writes slurm.conf and the files beside it, and reads the folder."""

    def read(conf=NODES, **others):
        for name, text in {"slurm_conf": conf, **others}.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        return read_cluster(str(tmp_path))

    return read


def builds(cluster):
    return {n.name: (n.devices, n.cpu_milli / 1000, n.memory_mib) for n in cluster.nodes}


def said(cluster, words):
    return any(words in note for note in cluster.notes)


@pytest.mark.parametrize("name", ["", "slurm.conf", "gres.conf"])
def test_shine(name):
    cluster = read_cluster(str(data_path(f"slurm/shine/{name}")))
    assert (len(cluster.nodes), cluster.devices) == (5, {"gpu": 38})
    assert builds(cluster)["eureka"] == (("gpu",) * 10, 48, inf)
    assert said(cluster, "gres.conf counts GPUs differently, and slurm.conf holds: 4 nodes")


@pytest.mark.parametrize("name", ["", "slurm.conf", "topology.conf"])
def test_tara(name):
    cluster = read_cluster(str(data_path(f"slurm/tara/{name}")))
    assert (len(cluster.nodes), cluster.devices) == (10, {"cpu": 48})
    assert builds(cluster)["tara-m-002"] == (("cpu",) * 8, 8, 1024)
    assert cluster.fabric.leaf_names == ("s0", "s1", "s2", "s3")
    assert len(cluster.rules.partitions) == 5 and said(cluster, "no node declares a GPU")


def test_tara_has_four_leaves_under_one_root():
    path = data_path("slurm/tara/slurm.conf")
    switches = read_inventory(path, path.read_text()).switches
    shapes = [(len(each.nodes), len(each.children)) for each in switches]
    assert shapes == [(4, 0), (2, 0), (2, 0), (2, 0), (0, 4)]


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("gpu", {"gpu": 1}),
        ("gpu:8", {"gpu": 8}),
        ("gpu:a100", {"a100": 1}),
        ("gpu:3090:2", {"3090": 2}),
        ("gpu:1g.5gb:7(S:0,2),gpu:t4:no_consume:1,mps:400,disk:4G", {"1g.5gb": 7, "t4": 1}),
        ("gpu:a100:0", {}),
        ("(null)", {}),
    ],
)
def test_gres(text, gpus):
    assert gpus_by_kind(text) == gpus


def test_defaults_continuations_and_implied_cpus(site):
    cluster = site(
        "nodename=default Sockets=2 CoresPerSocket=4 threadspercore=2 RealMemory= 900 # x\n"
        'NodeName=a Gres=gpu:t4:1 \\\n  CoreSpecCount=1 Reason="fan \\#2" MemSpecLimit=100\n'
        "NodeName=DEFAULT Procs=12\n"
        "NodeName=b CpuSpecList=0-1,5\n"
    )
    assert builds(cluster) == {"a": (("t4",), 14, 800), "b": ((), 9, 900)}


def test_only_nodes_that_can_take_jobs_count(site):
    cluster = site(
        "PartitionName=DEFAULT Nodes=fast,f,typo\nPartitionName=p\nNodeSet=fast Feature=ib\n"
        "NodeName=a Features=x,ib\nNodeName=login Gress=gpu:1\nNodeName=f State=FUTURE\n"
    )
    assert builds(cluster) == {"a": (("cpu",), 1, inf)}
    for words in ("FUTURE: 'f'", "no partition: 'login'", "declared: 'typo'", "5: the key 'gress'"):
        assert said(cluster, words)


def test_too_many_cpus_to_be_devices_still_limit_jobs(site):
    cluster = site("NodeName=n[1-2] CPUs=600000")
    assert builds(cluster)["n1"] == ((), 600_000, inf)


def test_gres_conf_gives_types(site):
    cluster = site(
        "NodeName=n[1-3] Gres=gpu:3\nNodeName=c\n",
        gres_conf="AutoDetect=nvml\nName=gpu Type=t4 File=/dev/nvidia[0-2]\n"
        "NodeName=n2 Name=gpu Type=k80 File=/dev/a,/dev/b\nNodeName=n2 Name=gpu Type=p4 Count=1\n"
        "NodeName=n3 Name=gpu Type=v100 Count=8\nNodeName=n3 Name=mps Count=100\n",
    )
    devices = [node.devices for node in cluster.nodes]
    assert devices == [("t4",) * 3, ("k80", "k80", "p4"), ("v100",) * 3, ()]
    assert said(cluster, "slurm.conf holds: 'n3'")


def test_includes_of_a_copied_configuration(site, tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/lab.conf").write_text("include more\nInclude ../empty\n")
    (tmp_path / "conf.d/more").write_text(NODES)
    cluster = site(f"ClusterName=Lab\nInclude {tmp_path}/gone/conf.d/%c.conf\n", empty="")
    assert cluster.devices == {"a100": 8}
    assert said(cluster, "in its place")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"conf": "Include a", "a": "\nInclude slurm.conf"}, "a, line 2: 'slurm.conf' includes"),
        ({"conf": "Include gone"}, "line 1: there is no 'gone' to include"),
        ({"conf": "Include ."}, "not a plain file"),
        ({"conf": "Include a\n" * 40, "a": "Include b\n" * 40, "b": ""}, "limit of 1,000"),
        ({"conf": "Include f0", **{f"f{n}": f"Include f{n + 1}" for n in range(20)}}, "of 16"),
        ({"conf": "NodeName=n[1-99999]x[1-99999]"}, "line 1: .* limit of 100,000 names"),
        ({"conf": "NodeName=n1 Gres=gpu:9G"}, "line 1: .* limit of 1,000,000 devices"),
        ({"conf": NODES + "NodeName=n4"}, "line 2: the node 'n4' is listed twice"),
        ({"conf": NODES + "Gres=gpu:4"}, "line 2: .* does not start with NodeName"),
        ({"conf": "NodeName=n1 CPUs=many"}, "CPUs: 'many' is not a number"),
        ({"conf": "NodeName=n1 RealMemory=64 GB"}, "'GB' is not KEY=VALUE"),
        ({"conf": "NodeName=n1 RealMemory=64 MemSpecLimit=99"}, "no memory is left"),
        ({"conf": "NodeName=n1 Gres=gpu:a100:four"}, "'four' is not a count"),
        ({"conf": NODES + "\n" * 200_000}, "200,000 lines"),
        ({"conf": "NodeName=n1 Gres=(gpu:2"}, "is not NAME"),
        ({"conf": "ClusterName=x"}, "no NodeName line"),
        ({"topology_conf": "SwitchName=a Switches=b"}, "line 1: there is no switch 'b'"),
        ({"topology_conf": "SwitchName=a Switches=b\nSwitchName=b Switches=a"}, "below itself"),
        ({"topology_yaml": "- topology: t\n  tree: {switches: 3}"}, "line 2: expected a list"),
    ],
)
def test_refusals(site, files, message):
    with pytest.raises(InputError, match=message):
        site(**files)


def test_host_lists_share_one_limit(site, monkeypatch):
    monkeypatch.setattr("shunter.formats.slurm.conf_lines.MAX_SLURM_CONF_NAMES", 7)
    with pytest.raises(InputError, match=r"topology.conf, line 2: the host lists together"):
        site(topology_conf=TREE)


def test_a_tree_becomes_a_fabric_whose_guesses_are_said(site):
    cluster = site(topology_conf=TREE)
    fabric = cluster.fabric
    assert (fabric.leaf_names, fabric.leaf_of, fabric.pod_of) == (("a", "b"), (0, 0, 1, 1), ())
    assert fabric.spines == 4
    assert said(cluster, "guessed 4 spines, and 100 Gbit/s")


def test_three_tiers_rails_and_loose_nodes(site):
    cluster = site(
        topology_conf="SwitchName=a Nodes=n1\nSwitchName=b Nodes=n[1-2]\nSwitchName=c Nodes=n3\n"
        "SwitchName=p Switches=a,b\nSwitchName=p2 Switches=a,b\nSwitchName=q Switches=c\n"
    )
    assert (cluster.fabric.leaf_of, cluster.fabric.pod_of) == ((0, 1, 2, 3), (0, 0, 1, 0))
    for words in ("'n1' is on several leaves", "'n4' is on no switch", "2 separate tops"):
        assert said(cluster, words)


def test_topology_yaml_hides_topology_conf(site):
    cluster = site(
        topology_conf=TREE,
        topology_yaml="---\n- topology: t\n  tree:\n    switches:\n    - {switch: s, nodes: n1}\n"
        "- topology: b\n  cluster_default: true\n  block:\n    block_sizes: [1]\n    blocks:\n"
        "    - block: x\n      nodes: n[1-3]\n    - {block: y, nodes: n4}\n",
    )
    assert (cluster.fabric.leaf_names, cluster.fabric.leaf_of) == (("x", "y"), (0, 0, 0, 1))


def test_scontrol_lists_the_nodes_below_upper_switches_too():
    shown = "SwitchName=a Level=0 Nodes=n[1-2]\nSwitchName=t Level=1 Nodes=n[1-2] Switches=a\n"
    assert parse_switches(shown) == [("a", ["n1", "n2"], ()), ("t", (), ["a"])]


def _json_listing():
    common = {"cpus": 16, "real_memory": 4000, "gres": "", "state": "idle"}
    g1 = {"name": "g1", "cpus": 32, "effective_cpus": 30, "gres": "gpu:a100:4", "state": ["DOWN"]}
    g1 |= {"real_memory": 9000, "specialized_memory": 1000, "partitions": ["gpu"]}
    others = [{"name": "c1", "partitions": ["all"]}, {"name": "login", "partitions": []}]
    return json.dumps({"nodes": [g1, *(common | each for each in others)]})


@pytest.mark.parametrize("text", [LISTING, LISTING.replace("\n   ", " "), _json_listing()])
def test_scontrol_show_nodes(tmp_path, text):
    (tmp_path / "nodes").write_text(text)
    cluster = read_cluster(str(tmp_path / "nodes"))
    assert builds(cluster) == {"g1": (("a100",) * 4, 30, 8000), "c1": ((), 16, 4000)}


def test_a_listing_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / "nodes").write_text(LISTING[: LISTING.index("   RealMemory=4000")])
    with pytest.raises(InputError, match="line 11: node 2: it has no RealMemory"):
        read_cluster(str(tmp_path / "nodes"))


def test_a_cluster_file_may_speak_of_slurm(tmp_path):
    path = tmp_path / "topology.yaml"
    path.write_text("# NodeName=n1 CPUTot=4\nnodes:\n- {names: n1, kind: t4, devices: 1}\n")
    assert read_cluster(str(path)).devices == {"t4": 1}


def test_a_guessed_fabric_is_used_only_for_traffic_or_on_request(site):
    cluster, quiet = site(topology_conf=TREE), TraceRow("1", 0, 4, 60)

    def used(row, routing=Routing.AUTO):
        trace, scenario = Trace("log", "native", [row], []), Scenario(Settings(routing=routing))
        return without_needless_guess(cluster, trace, scenario).fabric

    assert used(quiet) is None
    assert used(quiet, Routing.VCLOS) == cluster.fabric
    assert used(quiet._replace(iteration_ms=100, parameters=1e8)) == cluster.fabric


def test_the_written_cluster_reads_back_with_or_without_its_fabric(site, tmp_path):
    cluster = site(
        NODES + "NodeName=no,0[8-9]x Gres=gpu:3090:1,gpu:t4:2\nNodeName=cpu\n",
        topology_conf=TREE + "SwitchName=c Nodes=no\nSwitchName=far Switches=c\n",
    )
    path, text = tmp_path / "cluster.yaml", cluster_text(cluster)
    path.write_text(text)
    assert (read := read_cluster(str(path))).nodes == cluster.nodes and not read.fabric
    above, mark, below = text.partition("# fabric:")
    path.write_text(above + (mark + below).replace("# ", ""))
    fabric = read_cluster(str(path)).fabric
    for key in ("leaf_names", "leaf_of", "pod_of", "spines", "core_links"):
        assert getattr(fabric, key) == getattr(cluster.fabric, key)


def test_compressed_host_lists_expand_to_the_same_names():
    assert compress_host_list(expand_host_list("n[08-11,3],login")) == "n[08-11,3],login"
    chance = random.Random(0)
    numbers = ["", "8", "9", "10", "08", "09", "010", "99", "100", "1" * 20]
    for _ in range(500):
        names = [chance.choice(["n", "n", "r1-"]) + chance.choice(numbers) for _ in range(6)]
        assert expand_host_list(compress_host_list(names)) == names
