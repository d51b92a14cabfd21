"""Small drawn clusters, each with one pod to place. Many of them share one control plane."""

from random import Random

from tests.engines.kubernetes import devices, volumes
from tests.engines.kubernetes.cluster import CLAIMS, PODS, STORAGE, Site
from tests.engines.kubernetes.devices import A100, H100, MIG, T4, asking, attribute
from tests.engines.kubernetes.objects import node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PROBE = "example.com/probe"
"""Every drawn pod asks for one. Unlike a selector, it changes no domain that a spread counts."""
FEATURES = ("claims", "volumes", "affinity", "spread", "nodes")

_HOST = "kubernetes.io/hostname"
_SELECTORS = (
    devices.memory_above("39Gi"),
    f"{attribute('productName')}.lowerAscii().matches('^.*a100.*$')",
    f"{attribute('cudaComputeCapability')}.compareTo(semver('8.0.0')) > 0",
    f"cel.bind(it, device.attributes['{devices.GPU}'], it.brand == 'Nvidia' && !has(it.index))",
    "device.attributes['other.example.com'].?speed.orValue(0) == 0",
    f"device.capacity['{devices.GPU}'].memory == quantity('15360Mi')",
    f"{attribute('index')} == 0",
)


class Case:
    """The same seed gives the same cluster under any name."""

    def __init__(self, site: Site, name: str, seed: int, only_node: int | None = None) -> None:
        self._site, self._name, self._draw = site, name, (draw := Random(seed))
        self._nodes = [f"{name}-{at}" for at in range(draw.randint(1, 3))]
        self._zone, self._spec = f"zone-{name}", {"nodeSelector": {"case": name}}
        self._only_node = only_node
        self.features = draw.sample(FEATURES, draw.choice([1, 1, 2, 2, 3]))

    def make(self, scheduler: str) -> None:
        draw, name = self._draw, self._name
        for at in range(len(self._nodes)):
            self._add_node(at)
        for feature in self.features:
            getattr(self, f"_draw_{feature}")()
        gpus = 0 if "claims" in self.features else draw.choice([0, 1, 1, 2, 4])
        labels = {"app": self._app(), "rev": "1"}
        made = pod(name, gpus=gpus, labels=labels, schedulerName=scheduler, **self._spec)
        made["spec"]["containers"][0]["resources"]["limits"][PROBE] = 1
        self._site.api.create(PODS, made)

    def _app(self) -> str:
        return f"{self._name}-{self._draw.choice('xxy')}"

    def _add_node(self, at: int) -> None:
        draw, name = self._draw, self._nodes[at]
        labels = {"case": self._name} | draw.choice(
            [{}, {"age": "3"}, {"age": "10"}, {"age": "old"}]
        )
        labels |= {self._zone: draw.choice("pq")} if draw.random() < 0.85 else {}
        effect = draw.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        is_tainted = "nodes" in self.features and draw.random() < 0.5
        taints = [{"key": "team", "value": "x", "effect": effect}] * is_tainted
        made = node(
            name, gpus=0 if "claims" in self.features else 4, cpu=4, labels=labels, taints=taints
        )
        made["status"]["allocatable"][PROBE] = str(int(self._only_node in (None, at)))
        self._site.api.create("/api/v1/nodes", made)

    def _add_neighbour(self, number: int, **shape) -> dict:
        draw = self._draw
        labels = {"app": self._app(), "rev": draw.choice("12")}
        where = {"nodeName": draw.choice(self._nodes), "schedulerName": "other"}
        shape = {"gpus": 0, "cpu": "500m", "labels": labels} | where | shape
        return self._site.add_pod(f"other-{self._name}-{number}", **shape)

    def _term(self) -> dict:
        draw = self._draw
        term = {"topologyKey": draw.choice([self._zone, _HOST])}
        term["labelSelector"] = {"matchLabels": {"app": self._app()}}
        elsewhere = {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}
        }
        return term | draw.choice(
            [{}, {}, {}, {"namespaceSelector": {}}, elsewhere, {"matchLabelKeys": ["rev"]}]
        )

    def _draw_nodes(self) -> None:
        draw, spec = self._draw, self._spec
        toleration = draw.choice([{"operator": "Exists"}, {"value": "x"}, {"value": "y"}])
        spec["tolerations"] = [
            toleration | {"key": "team", "effect": draw.choice(["", "NoSchedule"])}
        ]
        operators = draw.sample(
            ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"], draw.randint(0, 2)
        )
        rules = [
            {
                "key": "age",
                "operator": it,
                "values": [] if "Exist" in it else [draw.choice(["3", "10"])],
            }
            for it in operators
        ]
        if rules:
            terms = {"nodeSelectorTerms": [{"matchExpressions": [each]} for each in rules]}
            spec.setdefault("affinity", {})["nodeAffinity"] = {REQUIRED: terms}
        spec["initContainers"] = [
            {
                "name": f"init-{at}",
                "image": "none",
                "resources": {
                    draw.choice(["requests", "limits"]): {"cpu": draw.choice(["0.1", "900m", "2"])}
                },
                "restartPolicy": draw.choice([None, "Always"]),
            }
            for at in range(draw.randint(0, 3))
        ]
        if "claims" not in self.features:
            self._add_neighbour(0, gpus=draw.randint(1, 4))

    def _draw_affinity(self) -> None:
        draw = self._draw
        for number in range(1, draw.randint(1, 4)):
            averse = {"affinity": {"podAntiAffinity": {REQUIRED: [self._term()]}}}
            self._add_neighbour(number, **draw.choice([{}, {}, averse]))
        for name in draw.sample(["podAffinity", "podAntiAffinity"], draw.choice([0, 1, 1, 2])):
            terms = [self._term() for _ in range(draw.choice([1, 1, 2]))]
            self._spec.setdefault("affinity", {})[name] = {REQUIRED: terms}

    def _draw_spread(self) -> None:
        draw = self._draw
        for number in range(4, draw.randint(5, 9)):
            self._add_neighbour(number)
        options = {"minDomains": 3, "nodeTaintsPolicy": "Honor", "matchLabelKeys": ["rev"]}
        self._spec["topologySpreadConstraints"] = [
            {
                "topologyKey": key,
                "maxSkew": draw.choice([1, 1, 2]),
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {"app": self._app()}},
                "nodeAffinityPolicy": draw.choice(["Honor", "Honor", "Ignore"]),
                **{name: value for name, value in options.items() if draw.random() < 0.25},
            }
            for key in draw.sample([self._zone, _HOST], draw.choice([1, 1, 2]))
        ]

    def _draw_volumes(self) -> None:
        draw, site, name = self._draw, self._site, self._name
        zones = [{"matchLabelExpressions": [{"key": self._zone, "values": [draw.choice("pq")]}]}]
        by_hand, measured = (
            {"provisioner": "kubernetes.io/no-provisioner"},
            {"provisioner": f"{name}.example.com"},
        )
        how = draw.choice(
            [
                by_hand,
                by_hand,
                {},
                {"allowedTopologies": zones},
                measured,
                {"volumeBindingMode": "Immediate"},
            ]
        )
        volumes.add_class(site, name, **how)
        if how is measured:
            driver = {"metadata": {"name": how["provisioner"]}, "spec": {"storageCapacity": True}}
            site.api.create(f"{STORAGE}/csidrivers", driver)
            room = {"storageClassName": name, "capacity": draw.choice(["5Gi", "50Gi"])}
            room |= {
                "metadata": {"name": name},
                "nodeTopology": {"matchLabels": {_HOST: draw.choice(self._nodes)}},
            }
            site.api.create(f"{STORAGE}/namespaces/default/csistoragecapacities", room)
        for at in range(draw.randint(1, 3) if how is by_hand else 0):
            form = draw.choice(
                [{}, {}, {}, {"volumeMode": "Block"}, {"accessModes": ["ReadOnlyMany"]}]
            )
            size = draw.choice(["5Gi", "10Gi", "20Gi"])
            volumes.add_volume(
                site,
                f"{name}-{at}",
                name,
                _HOST,
                draw.choice(self._nodes),
                size,
                **form,
                **volumes.LOCAL,
            )
        sizes = [draw.choice(["5Gi", "10Gi"]) for _ in range(draw.choice([0, 1, 1, 2]))]
        mounted = [
            volumes.add_volume_claim(site, f"{name}-new-{at}", name, it)
            for at, it in enumerate(sizes)
        ]
        modes = {
            "accessModes": [draw.choice(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])]
        }
        volumes.add_volume(
            site, f"{name}-old", "old", *draw.choice([(self._zone, "p"), ("case", name)]), **modes
        )
        old = volumes.add_volume_claim(
            site, f"{name}-old", "old", volumeName=f"{name}-old", **modes
        )
        if draw.random() < 0.5:
            self._add_neighbour(9, volumes=[old])
        self._spec["volumes"] = mounted + [old] * (not mounted or draw.random() < 0.4)
        for each in self._nodes:
            if draw.random() < 0.5:
                volumes.limit_attachments(site, each, draw.randint(1, 2))

    def _draw_claims(self) -> None:
        draw, site = self._draw, self._site
        slices = {each: self._slice(each) for each in self._nodes}
        for each in slices.values():
            devices.add_slice(site, each)
        neighbour = self._add_neighbour(10)
        host = neighbour["spec"]["nodeName"]
        theirs = devices.add_claim(site, f"{self._name}-held", devices.claim_spec(asking()))
        held = {
            "request": "r0",
            "driver": devices.GPU,
            "pool": host,
            "device": draw.choice(slices[host]["spec"]["devices"])["name"],
        }
        on_host = {
            "nodeSelectorTerms": [
                {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}
            ]
        }
        consumer = {"resource": "pods", **{it: neighbour["metadata"][it] for it in ("name", "uid")}}
        status = {
            "allocation": {"devices": {"results": [held]}, "nodeSelector": on_host},
            "reservedFor": [consumer],
        }
        site.api.patch(f"{CLAIMS}/{self._name}-held/status", {"status": status})
        wanted = theirs["resourceClaims"] * (draw.random() < 0.15)
        for at in range(draw.choice([1, 1, 1, 1, 2])):
            requests = [
                self._request() if draw.random() < 0.7 else [self._request(), self._request()]
                for _ in range(draw.choice([1, 1, 1, 2]))
            ]
            names = [
                f"{devices.GPU}/parentUUID",
                "resource.kubernetes.io/pcieRoot",
                f"{devices.GPU}/productName",
            ]
            same = [{"matchAttribute": draw.choice(names)}] * (draw.random() < 0.25)
            add = draw.choice([devices.add_claim, devices.add_template])
            wanted += add(
                site, f"{self._name}-c{at}", devices.claim_spec(*requests, constraints=same)
            )["resourceClaims"]
        self._spec["resourceClaims"] = wanted

    def _slice(self, host: str) -> dict:
        draw = self._draw
        if draw.random() < 0.15:
            return devices.partitionable(host)
        product, sick = (
            draw.choice([A100, A100, H100, T4]),
            [{"key": "xid", "effect": "NoSchedule"}],
        )
        whole = [
            devices.gpu(host, at, product, taints=sick * (draw.random() < 0.15))
            for at in range(draw.choice([1, 2, 4, 4]))
        ]
        cut = [(5, "1g.5gb", 0), (5, "3g.20gb", 4), (6, "1g.5gb", 0), (6, "2g.10gb", 2)]
        return devices.resource_slice(
            host, whole + [devices.mig(host, *it) for it in draw.sample(cut, draw.randint(0, 4))]
        )

    def _request(self) -> dict:
        draw = self._draw
        if draw.random() < 0.3:
            profile = f"{attribute('profile')} == '{draw.choice(['1g.5gb', '2g.10gb', '3g.20gb'])}'"
            return asking(draw.choice([1, 1, 2]), *[profile] * draw.randint(0, 1), of=MIG)
        tolerant = [{"key": "xid", "operator": "Exists"}] * (draw.random() < 0.2)
        selectors = draw.sample(_SELECTORS, draw.choice([0, 0, 1]))
        return asking(draw.choice([1, 1, 1, 2, 2, 4, None]), *selectors, tolerations=tolerant)
