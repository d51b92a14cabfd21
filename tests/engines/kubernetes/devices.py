"""Device classes, slices and claims as NVIDIA's DRA driver and its users make them."""

from tests.engines.kubernetes.cluster import CLAIMS, DRA, Site

GPU, DOMAIN = "gpu.nvidia.com", "compute-domain.nvidia.com"
MIG, CHANNEL = "mig.nvidia.com", "compute-domain-default-channel.nvidia.com"
A100, H100, T4 = "NVIDIA A100-SXM4-40GB", "NVIDIA H100 80GB HBM3", "Tesla T4"
CLIQUE = "nvidia.com/gpu.clique"

_FACTS = {A100: ("40Gi", "8.0.0"), H100: ("80Gi", "9.0.0"), T4: ("15Gi", "7.5.0")}
_PROFILES = {"1g.5gb": ("4864Mi", 1), "2g.10gb": ("9984Mi", 2), "3g.20gb": ("20096Mi", 4)}
"""Of an A100: the memory, and how many of its eight memory slices that is."""


def attribute(name: str) -> str:
    return f"device.attributes['{GPU}'].{name}"


def memory_above(size: str) -> str:
    return f"device.capacity['{GPU}'].memory.isGreaterThan(quantity('{size}'))"


def _class(name: str, driver: str, kind: str, more: str = "") -> dict:
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    return {"metadata": {"name": name}, "spec": {"selectors": _selectors(expression + more)}}


def _selectors(*expressions: str) -> list[dict]:
    return [{"cel": {"expression": each}} for each in expressions]


CLASSES = [
    _class(GPU, GPU, "gpu"),
    _class(MIG, GPU, "mig"),
    _class(CHANNEL, DOMAIN, "channel", f" && device.attributes['{DOMAIN}'].id == 0"),
]


def gpu(node: str, number: int, product: str = A100, **more) -> dict:
    memory, capability = _FACTS[product]
    attributes = {
        "type": {"string": "gpu"},
        "uuid": {"string": f"GPU-{node}-{number}"},
        "productName": {"string": product},
        "brand": {"string": "Nvidia"},
        "cudaComputeCapability": {"version": capability},
        "driverVersion": {"version": "580.126.20"},
        "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{number // 2}"},
    }
    return {
        "name": f"gpu-{number}",
        "attributes": attributes,
        "capacity": {"memory": {"value": memory}},
        **more,
    }


def mig(node: str, number: int, profile: str, start: int, *, is_dynamic: bool = False) -> dict:
    device, (memory, width) = gpu(node, number), _PROFILES[profile]
    device["attributes"] |= {
        "type": {"string": "mig"},
        "parentUUID": device["attributes"].pop("uuid"),
        "profile": {"string": profile},
    }
    device |= {"name": f"gpu-{number}-mig-{profile.replace('.', '')}-{start}"}
    more = (
        {"consumesCounters": [_counters("counterSet", number, start, width)]} if is_dynamic else {}
    )
    return device | {"capacity": {"memory": {"value": memory}}} | more


def _counters(key: str, number: int, start: int = 0, width: int = 8) -> dict:
    counters = {f"memory-slice-{at}": {"value": "1"} for at in range(start, start + width)}
    return {key: f"gpu-{number}-counter-set", "counters": counters}


def resource_slice(node: str, devices: list[dict], driver: str = GPU, **more) -> dict:
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return {"metadata": {"name": f"{node}-{driver}"}, "spec": spec | more}


def partitionable(node: str) -> dict:
    """One A100, of which the driver makes whatever slices are asked for."""
    starts = {"3g.20gb": (0, 4), "2g.10gb": (0, 2, 4)}
    devices = [mig(node, 0, it, at, is_dynamic=True) for it in starts for at in starts[it]]
    whole = gpu(node, 0, consumesCounters=[_counters("counterSet", 0)])
    return resource_slice(node, [whole, *devices], sharedCounters=[_counters("name", 0)])


def channel_slice(node: str) -> dict:
    attributes = {"type": {"string": "channel"}, "id": {"int": 0}}
    return resource_slice(node, [{"name": "channel-0", "attributes": attributes}], DOMAIN)


def asking(count: int | None = 1, *expressions: str, of: str = GPU, **more) -> dict:
    """A count of None asks for all."""
    amount = {"count": count} if count else {"allocationMode": "All"}
    return {"deviceClassName": of, "selectors": _selectors(*expressions), **amount, **more}


def claim_spec(*requests: dict | list[dict], **more) -> dict:
    """A list is a request with alternatives."""

    def named(at, request):
        if isinstance(request, dict):
            return {"name": f"r{at}", "exactly": request}
        return {
            "name": f"r{at}",
            "firstAvailable": [it | {"name": f"a{n}"} for n, it in enumerate(request)],
        }

    return {"devices": {"requests": [named(*each) for each in enumerate(requests)], **more}}


def install_driver(site: Site) -> None:
    for each in CLASSES:
        site.api.create(f"{DRA}/deviceclasses", each)


def add_slice(site: Site, made: dict) -> None:
    site.api.create(f"{DRA}/resourceslices", made)


def add_gpu_node(site: Site, name: str, gpus: int = 4, product: str = A100, **shape) -> None:
    """It has no device plugin, so its GPUs show only in its slice."""
    site.add_node(name, gpus=0, **shape)
    add_slice(site, resource_slice(name, [gpu(name, at, product) for at in range(gpus)]))


def add_template(site: Site, name: str, spec: dict) -> dict:
    """Gives the arguments of `pod` for one that uses it."""
    path = f"{DRA}/namespaces/default/resourceclaimtemplates"
    site.api.create(path, {"metadata": {"name": name}, "spec": {"spec": spec}})
    return {"gpus": 0, "resourceClaims": [{"name": name, "resourceClaimTemplateName": name}]}


def add_claim(site: Site, name: str, spec: dict) -> dict:
    site.api.create(CLAIMS, {"metadata": {"name": name}, "spec": spec})
    return {"gpus": 0, "resourceClaims": [{"name": name, "resourceClaimName": name}]}


def allocations(site: Site, prefix: str = "") -> list[dict]:
    claims = (it for it in site.api.items(CLAIMS) if it["metadata"]["name"].startswith(prefix))
    return [it["status"]["allocation"] for it in claims if "allocation" in it["status"]]


def devices_of(site: Site, prefix: str = "") -> list[str]:
    results = (it for each in allocations(site, prefix) for it in each["devices"]["results"])
    return sorted(f"{each['pool']}/{each['device']}" for each in results)
