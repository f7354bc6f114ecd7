"""A real Kubernetes cluster, of one node or two."""

import contextlib
import json
import ssl
import subprocess

from harness import images
from harness.enclosure import Enclosure, run_tool
from harness.util import ROOT, b64, unique, wait_for

API_PORT = 6443
NODE = "10.244.0.1"  # as its pods reach it
EXAMPLE = ROOT / "examples/kubernetes/sandboxes.yaml"


class Cluster(Enclosure):
    """Its API is reached only from its own network, so a Fleet needs `enter`."""

    script, variable = "cluster", "BOXFLEET_TEST_CLUSTER"

    def argv(self, *args):
        """A command line of kubectl, as the administrator."""
        files = ["--kubeconfig", self.folder / "kubeconfig", "--cache-dir", self.folder / "cache"]
        return [*self.enter, self.folder / "kubectl", *files, *map(str, args)]

    def load_argv(self):
        return ["ctr", "-a", self.folder / "containerd.sock", "-n=k8s.io", "images", "import", "-"]

    def cli(self, *args, **options):
        return run_tool(self.argv(*args), **options)

    def settings(self, **profiles):
        return super().settings(**profiles) | {"enter": self.enter}

    def dial(self):
        context = ssl.create_default_context(cafile=self.folder / "ca.crt")
        return context.wrap_socket(self.connect(API_PORT), server_hostname="127.0.0.1")

    def sandbox_of(self, exec_path):
        return exec_path.split("/pods/")[1].split("/")[0]

    @contextlib.contextmanager
    def draining(self, node, *options):
        """Runs `kubectl drain` beside the block, and expects it to succeed. The block gets a
        function that waits for it. The node is uncordoned afterwards."""
        argv = self.argv("drain", node, "--timeout=280s", *options)
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

        def finish():
            said = drain.communicate()[0] if drain.returncode is None else ""
            assert drain.returncode == 0, said

        with subprocess.Popen(argv, **output) as drain:
            try:
                yield finish
                finish()
            finally:
                drain.kill()
                self.cli("uncordon", node)


class TwoNodes(Cluster):
    """`node` and `node2`, each with its own kubelet and containerd."""

    variable, env = "BOXFLEET_TEST_TWO_NODES", {"CLUSTER_NODES": "2"}

    def load(self, image):
        if image not in self.loaded:
            self.import_archive(image.archive())
            self.loaded.add(image)
        return image.name

    def import_archive(self, archive, nodes=("node", "node2")):
        for node in nodes:
            socket = self.folder / ("" if node == "node" else node) / "containerd.sock"
            argv = ["ctr", "-a", socket, *self.load_argv()[3:]]
            subprocess.run(argv, input=archive, check=True, capture_output=True)


class Namespace:
    """A new namespace as the example makes it: restricted, with an account of the least rights."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.name = cluster, folder, unique("ns")
        self.create()
        self.kubeconfig = self.write_kubeconfig()

    def create(self):
        manifests = EXAMPLE.read_text().replace("boxfleet-sandboxes", self.name)
        self.cluster.cli("create", "-f", "-", input=manifests)
        self.token = self.new_token("worker")
        wait_for(lambda: "default" in self.names("serviceaccounts"), "the default account")

    def close(self):
        self.cli("delete", "pods", "--all", "--force", "--wait=false")

    def cli(self, *args, **options):
        return self.cluster.cli("-n", self.name, *args, **options)

    def enforce(self, level):
        """Sets its Pod Security level, and returns once the API server goes by it."""
        label = f"pod-security.kubernetes.io/enforce={level}"
        self.cli("label", "--overwrite", "namespace", self.name, label)
        argv = self.cluster.argv("-n", self.name, "run", "x", "--image=x", "--dry-run=server")

        def is_restricted():
            return subprocess.run(argv, capture_output=True).returncode != 0

        wait_for(lambda: is_restricted() == (level == "restricted"), f"the level {level}")

    def names(self, kind="pods", *options):
        return set(self.cli("get", kind, *options, "-o=jsonpath={.items[*].metadata.name}").split())

    def pod(self, name):
        return json.loads(self.cli("get", "pod", name, "-o=json"))

    def new_token(self, account):
        return self.cli("create", "token", account, "--duration=24h").strip()

    def write_kubeconfig(self, user=None, **server):
        authority = b64((self.cluster.folder / "ca.crt").read_bytes())
        usual = {"server": f"https://127.0.0.1:{API_PORT}", "certificate-authority-data": authority}
        context = {"cluster": "c", "user": "u", "namespace": self.name}
        config = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": context}],
            "clusters": [{"name": "c", "cluster": usual | server}],
            "users": [{"name": "u", "user": user or {"token": self.token}}],
        }
        path = self.folder / unique("kubeconfig")
        path.write_text(json.dumps(config))
        return str(path)

    def profile(self, image=None, **changes):
        name = image if isinstance(image, str) else self.cluster.load(image or images.busybox())
        return {
            "backend": "kubernetes",
            "kubeconfig": self.kubeconfig,
            "image": name,
            "guest_image": self.cluster.load(images.guest()),
            "cpus": 0.5,
        } | changes


def add_volumes(cluster, folder, count):
    """Persistent volumes on the nodes' shared disk. Returns the name of their storage class."""
    storage_class = unique("disk")
    for number in range(count):
        path = folder / f"{storage_class}-{number}"
        path.mkdir()
        path.chmod(0o777)
        spec = {
            "storageClassName": storage_class,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "10Gi"},
            "hostPath": {"path": str(path)},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": path.name}}
        cluster.cli("create", "-f-", input=json.dumps(volume | {"spec": spec}))
    return storage_class
