"""The chart, installed in a namespace that enforces the Pod Security level "restricted"."""

import json
import subprocess
import time

from harness.enclosure import run_tool
from harness.util import ROOT, clean_env, unique, wait_for

CHART = ROOT / "helm/boxfleet"
SLOW = 200  # for pods to start or stop, on a crowded machine


class Release:
    """Use it in the cluster's network. Later `values` win over earlier ones."""

    def __init__(self, helm, cluster, folder, secrets, *values):
        self.cluster, self.folder, self.namespace = cluster, folder, unique("ns")
        self.sandboxes = f"{self.namespace}-sandboxes"
        self.argv = [helm, "--kubeconfig", cluster.folder / "kubeconfig", "-n", self.namespace]
        self.values = []
        for each in values:
            path = folder / f"{unique('values')}.json"
            path.write_text(json.dumps(each))
            self.values.append(f"--values={path}")

        cluster.cli("create", "namespace", self.namespace)
        level = "pod-security.kubernetes.io/enforce=restricted"
        cluster.cli("label", "namespace", self.namespace, level)
        for name, data in secrets.items():
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
            self.kubectl("create", "-f-", input=json.dumps(secret | {"stringData": data}))

    def helm(self, command, *args):
        argv = [*self.argv, command, "boxfleet", f"--timeout={SLOW}s", *args]
        return run_tool(argv, env=clean_env(HOME=str(self.folder)))

    def install(self):
        return self.helm("install", CHART, "--wait", *self.values)

    def upgrade(self, changes):
        self.helm("upgrade", CHART, "--wait", "--reuse-values", "--set", changes)

    def kubectl(self, *args, **options):
        return self.cluster.cli("-n", self.namespace, *args, **options)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "-o=json"))

    def pods(self, component):
        """The pods' names, including those that are terminating."""
        found = self.get("pods", f"-l=app.kubernetes.io/component={component}")["items"]
        return {pod["metadata"]["name"] for pod in found}

    def sandbox_pods(self):
        return {pod["metadata"]["uid"] for pod in self.get("pods", "-n", self.sandboxes)["items"]}

    def await_pods(self, component, count):
        """Waits until exactly that many exist and are ready."""

        def is_settled():
            time.sleep(0.5)  # each poll costs two runs of kubectl
            status = self.get("deployment", f"boxfleet-{component}")["status"]
            return status.get("readyReplicas") == len(self.pods(component)) == count

        wait_for(is_settled, f"{count} of {component}", SLOW)

    def scale_workers(self, count):
        self.kubectl("scale", "deployment/boxfleet-worker", f"--replicas={count}")
        self.await_pods("worker", count)

    def close(self):
        """Prints what is needed to debug a failure."""
        logs = ["logs", "--prefix", "--tail=40", "-l=app.kubernetes.io/name=boxfleet"]
        for args in (["get", "pods,events"], logs):
            subprocess.run(self.cluster.argv("-n", self.namespace, *args))
        both = [self.namespace, self.sandboxes]
        self.cluster.cli("delete", "namespace", *both, "--ignore-not-found", "--wait=false")
