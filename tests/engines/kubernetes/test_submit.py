"""`shunter submit --image`, whose pods are made once their form is chosen."""

import json

from tests.backends.processes import eventually
from tests.engines.kubernetes.objects import GPU, T4, until


def submit(service, *arguments) -> str:
    done = service.run("submit", "--image=trainer:1", "--json", *arguments)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)["id"]


def requests_of(pod) -> dict[str, str]:
    return pod["spec"]["containers"][0]["resources"]["requests"]


def test_a_job_with_alternatives_is_made_in_the_form_that_is_free(site, serve, allowing):
    site.add_node("gpus", gpus=1, product=T4, cpu=2)
    site.add_node("cores", gpus=0)
    service = serve(allowing)
    either = ("--gpus=t4:1", "--gpus=0", "--on=cpu=sh -c 'echo on cores; exit 3'", "--")
    first = submit(service, "--gpus=t4:1", "--", *until("first"))
    (on_gpu,) = site.await_pods("shunter", "Running")
    assert (on_gpu["spec"]["nodeName"], requests_of(on_gpu)[GPU]) == ("gpus", "1")

    second = submit(service, *either, "echo", "on a GPU")
    assert service.run("wait", second).returncode == 3
    assert service.run("logs", second).stdout == "on cores\n"
    assert GPU not in requests_of(site.auditor.ever_bound(f"shunter-{second}-")[0])

    assert not service.run("cancel", first).returncode
    eventually(lambda: site.pod(on_gpu["metadata"]["name"]) is None, every_s=0.1)
    third = submit(service, *either, "echo", "on a GPU")
    assert service.run("wait", third).returncode == 0
    assert service.run("logs", third).stdout == "on a GPU\n"


def test_a_gangs_pods_know_their_ranks_and_outlive_the_service(site, serve, allowing):
    for name in "ab":
        site.add_node(name, gpus=2)
    service = serve(allowing)
    reports = "echo progress 0.25 time_s=100; echo progress 0.5 time_s=110"
    script = f"echo $NODE_RANK $SHUNTER_BATCH_SIZE; {reports}; {until('end')[-1]}"
    job = submit(service, "--gpus=4", "--batch-size=64", "--", "sh", "-c", script)
    pods = site.await_pods("shunter", "Running", 2)
    eventually(lambda: json.loads(service.run("status", job, "--json").stdout)["done"] == 0.5)
    service.process.terminate()
    assert service.process.wait(60) == 0

    service = serve(allowing, state=service.state)
    site.finish("end")
    assert service.run("wait", job).returncode == 0
    assert [site.agent.log_of(pod).read_text().split("\n")[0] for pod in pods] == ["0 64", "1 64"]
    assert len(site.auditor.ever_bound()) == 2
