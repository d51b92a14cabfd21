import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Node
from shunter.model.errors import InputError
from shunter.model.host_lists import expand_host_list


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[008-010,130]", ["gpu008", "gpu009", "gpu010", "gpu130"]),
        ("n[9-10]-ib, login", ["n9-ib", "n10-ib", "login"]),
        ("r[1-2]n[1, 3]", ["r1n1", "r1n3", "r2n1", "r2n3"]),
    ],
)
def test_host_list(text, names):
    assert expand_host_list(text) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "empty"),
        ("n[1-2", "do not pair up"),
        ("n[[1]]", "do not pair up"),
        ("n[]", "not a number or a range"),
        ("n[a-c]", "not a number or a range"),
        ("n[3-1]", "backwards"),
        ("n[0-999999999999]", "above the limit"),
        ("a[1-999]b[1-999]c[1-999]", "above the limit"),
    ],
)
def test_bad_host_list(text, cause):
    with pytest.raises(ValueError, match=cause):
        expand_host_list(text)


def test_inline_kinds_merge_across_letter_case_and_names_stay_unique():
    assert read_cluster("V100=2x1, cpu=1X2,v100=1x2").nodes == (
        Node("V100-0", ("V100",)),
        Node("V100-1", ("V100",)),
        Node("cpu-0", ("cpu", "cpu")),
        Node("V100-2", ("V100", "V100")),
    )


def test_an_inline_cluster_may_be_longer_than_a_file_name():
    assert read_cluster("gpu=1x2," * 100).devices == {"gpu": 200}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("absent.yaml", "no such file"),
        ("gpu=8", "'gpu=8' is not KIND=NODESxDEVICES"),
        ("gpu=0x8", "at least one node"),
        ("None=1x1", "reserved"),
        ("gpu=99999999999x1", "limit of 100,000 nodes"),
        ("gpu=1x99999999999", "limit of 1,000,000 devices"),
    ],
)
def test_bad_inline_cluster(text, cause):
    with pytest.raises(InputError, match=cause):
        read_cluster(text)


def test_cluster_file(save):
    path = save(
        "nodes:\n"
        '  - {names: "gpu[01-02]", kind: a100, devices: 1, cpus: 1.5, memory: 2G}\n'
        "  - {names: [mixed], devices: {A100: 1, cpu: 2}}\n"
        "  - {names: bare, devices: 0}\n",
        "kind=mixed.yaml",
    )
    assert read_cluster(str(path)).nodes == (
        Node("gpu01", ("a100",), 1500, 2048),
        Node("gpu02", ("a100",), 1500, 2048),
        Node("mixed", ("a100", "cpu", "cpu")),
        Node("bare", ()),
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("- {names: a, kind: k80, devices: 1}", "the node 'a' is listed twice"),
        ("- {names: b c, kind: k80, devices: 1}", "may not hold ' '"),
        ("- {names: 'b[2-1]', kind: k80, devices: 1}", "backwards"),
        ("- {names: b, devices: 1}", "'kind' is missing"),
        ("- {names: b, kind: k80, devices: {cpu: 1}}", "leave out 'kind'"),
        ("- {names: b, kind: k80, devices: -1}", "devices: '-1' is negative"),
        ("- {names: b, kind: k80, devices: 1, memory: much}", "memory: 'much'"),
        ("- {names: b, kind: k80, devcies: 1}", "did you mean 'devices'"),
        ("- {kind: k80, devices: 1}", "'names' is missing"),
        ("- {names: b, kind: k80, devices: 1, device_memory: 0}", "must be above zero"),
        ("- {names: b, devices: {k80: 1, cpu: 1}, device_memory: 1G}", "one kind of device"),
    ],
)
def test_bad_cluster_file_names_the_line(save, line, cause):
    path = save(f"nodes:\n- {{names: a, kind: k80, devices: 1}}\n{line}\n", "cluster.yaml")
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_cluster(str(path))


def test_device_memory_is_by_kind(save):
    groups = (
        "nodes:\n- {names: a, kind: A100, devices: 1, device_memory: 40G}\n"
        "- {names: b, kind: k80, devices: 1}\n"
        "- {names: c, kind: a100, devices: 1, device_memory: %s}\n"
    )
    assert read_cluster(str(save(groups % 40960, "same.yaml"))).device_memory_mib == {"A100": 40960}
    with pytest.raises(InputError, match=r"line 4: .*already has 40,960 MiB"):
        read_cluster(str(save(groups % "80G", "differs.yaml")))


def test_node_lists(save):
    alibaba = save("sn,cpu_milli,memory_mib,gpu,model\na,8000,64,0,\nb,4000,32,1,T4\n")
    assert read_cluster(str(alibaba)).nodes == (
        Node("a", (), 8000, 64),
        Node("b", ("T4",), 4000, 32),
    )
    philly = save(",machineId,number of GPUs\n0,x,2\n1,y,0\n")
    assert read_cluster(str(philly)).nodes == (Node("x", ("gpu", "gpu")), Node("y", ()))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("machineId,number of GPUs\nx,1\nx,1", "line 3: the node 'x' is listed twice"),
        ("machineId,number of GPUs\n", "no nodes"),
        ("sn,cpu_milli,memory_mib,gpu\na,1,1,1", "line 1: the header has no column 'model'"),
        ("host,cards\nx,1", "not a known node list"),
    ],
)
def test_bad_node_list(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_cluster(str(save(text)))


def test_prices_are_by_kind(save):
    path = save(
        "nodes:\n- {names: a, kind: A100, devices: 1, price: 2.5}\n"
        "- {names: b, kind: a100, devices: 2, price: 2.50}\n"
        "- {names: c, devices: {cpu: 8}, price: 0}\n"
        "- {names: d, kind: k80, devices: 1}\n",
        "cluster.yaml",
    )
    assert read_cluster(str(path)).prices == {"A100": 2.5, "cpu": 0}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("kind: K80, devices: 1, price: 2", "already has the price 1;"),
        ("kind: t4, devices: 1, price: -1", "price: '-1' is negative"),
        ("kind: t4, devices: 1, price: inf", "not a finite number"),
        ("kind: t4, devices: 1, price: nan", "not a finite number"),
        ("kind: t4, devices: 1, price: $3", "not a number"),
        ("devices: {t4: 1, cpu: 1}, price: 1", "one kind of device"),
        ("devices: 0, price: 1", "one kind of device"),
    ],
)
def test_a_bad_price_names_the_line(save, keys, cause):
    first = "{names: a, kind: k80, devices: 1, price: 1}"
    path = save(f"nodes:\n- {first}\n- {{names: b, {keys}}}\n", "cluster.yaml")
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_cluster(str(path))
