"""The manifests, applied to a real kube-apiserver. There is no node, so no pod runs."""

import ssl
from functools import partial

import httpx
import pytest
import trustme

from anabranch.local.ports import free_port
from tests.deploy.programs import DEPLOY, from_conda_forge, output_of, serving

pytestmark = pytest.mark.slow

TOKEN = "token-of-the-tests"


@pytest.fixture
async def kubectl(tmp_path):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, authority, key = free_port(), tmp_path / "ca.pem", tmp_path / "server.pem"
    url, issuer = f"https://127.0.0.1:{port}", trustme.CA()
    issuer.cert_pem.write_to_path(authority)
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    (tmp_path / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    (tmp_path / "kubeconfig").touch()
    etcd = [
        from_conda_forge("etcd", "etcd 3.*"),
        f"--data-dir={tmp_path}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]
    server = [
        from_conda_forge("kube-apiserver", "kubernetes-server 1.34.*"),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={key}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tmp_path}/tokens",
        f"--service-account-issuer={url}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    client = [
        from_conda_forge("kubectl", "kubernetes-client 1.34.*"),
        f"--kubeconfig={tmp_path}/kubeconfig",
        f"--cache-dir={tmp_path}/cache",
        f"--server={url}",
        f"--certificate-authority={authority}",
        f"--token={TOKEN}",
        "--namespace=anabranch",
        "--warnings-as-errors",
    ]
    trust = ssl.create_default_context(cafile=authority)
    async with (
        httpx.AsyncClient(
            verify=trust, trust_env=False, headers={"Authorization": f"Bearer {TOKEN}"}
        ) as http,
        serving(etcd, tmp_path / "etcd.log", http, f"{store}/health"),
        serving(server, tmp_path / "server.log", http, f"{url}/readyz"),
    ):
        yield partial(output_of, *client)


def test_the_manifests_are_valid_and_meet_the_restricted_pod_security_level(kubectl):
    kubectl("create", "namespace", "anabranch")
    # `enforce` looks only at pods, while `warn` looks at the templates in deployments and jobs.
    kubectl("label", "namespace", "anabranch", "pod-security.kubernetes.io/warn=restricted")
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        kubectl("create", "deployment", "unrestricted", "--image=any", "--dry-run=server")

    kubectl("apply", "--validate=strict", "--kustomize", DEPLOY / "kubernetes")

    assert kubectl("get", "deployments,jobs", "--output=name").split() == [
        "deployment.apps/gateway",
        "deployment.apps/indexer",
        "deployment.apps/worker",
        "job.batch/migrate",
    ]
