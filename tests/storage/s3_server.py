"""A real S3 server for tests and benchmarks, and a second client with which to look at it."""

import os
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.cluster.lab import cannot, eventually

KEY, SECRET = "the-access-key", "the-secret-key"
MINIO = shutil.which("minio", path=f"{Path(__file__).parents[2]}/.venv-s3/bin:{os.environ['PATH']}")
SETTINGS = {
    "MINIO_ROOT_USER": KEY,
    "MINIO_ROOT_PASSWORD": SECRET,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
}


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    # The file of the authority that signed its certificate, where it has one.
    authority: str | None

    def client(self):
        import boto3
        from botocore.config import Config

        # With keys and a region given, it asks no metadata service.
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        config = Config(proxies={}, retries={"total_max_attempts": 1})
        return boto3.client("s3", endpoint_url=self.url, config=config, verify=self.authority, **keys)


@dataclass
class Bucket:
    server: Server
    name: str

    def __post_init__(self):
        self.client = self.server.client()
        self.client.create_bucket(Bucket=self.name)

    def objects(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return {one["Key"]: one for page in pages for one in page.get("Contents", ())}

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    @property
    def storage(self):
        options = {"access_key_id": KEY, "secret_access_key": SECRET, "endpoint_url": self.server.url}
        return {"storage_type": "s3", "storage_root": self.name, "storage_options": options}


def certify(folder):
    import trustme

    authority, certs = trustme.CA(), Path(folder, "certs")
    certs.mkdir(parents=True)
    own = authority.issue_cert("127.0.0.1")
    own.private_key_pem.write_to_path(certs / "private.key")
    own.cert_chain_pems[0].write_to_path(certs / "public.crt")
    authority.cert_pem.write_to_path(file := f"{folder}/authority.pem")
    return file


@contextmanager
def serving(folder, tls=False):
    from botocore.exceptions import BotoCoreError, ClientError

    if not MINIO:
        cannot("there is no S3 server: run tests/storage/install-s3-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    argv = [
        MINIO,
        "server",
        "--quiet",
        "--address",
        address,
        "--certs-dir",
        f"{folder}/certs",
        f"{folder}/s3",
    ]
    authority = certify(folder) if tls else None
    process = subprocess.Popen(argv, env=os.environ | SETTINGS, stdout=subprocess.DEVNULL)
    server = Server(f"{'https' if tls else 'http'}://{address}", process, authority)
    client = server.client()

    def answers():
        try:
            return client.list_buckets()
        except (BotoCoreError, ClientError):
            return None

    try:
        eventually(answers, what="an S3 server")
        yield server
    finally:
        server.process.kill()
        server.process.wait()


@contextmanager
def proxy(bucket, refuses, loses=lambda request: False):
    """Passes requests on, but for those that `refuses` answers with 503. It drops the answers that it `loses`."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            if len(body) < length:
                # An upload that fails drops the parts that are on their way.
                return None
            seen.append((self.command, self.path, self.headers.get("Range"), refused := refuses(self)))
            if refused:
                self.send_response(503)
                self.send_header("Content-Length", "0")
                return self.end_headers()
            onward = HTTPConnection(bucket.server.url.removeprefix("http://"))
            onward.request(self.command, self.path.removeprefix(bucket.server.url), body, dict(self.headers))
            answer = onward.getresponse()
            if loses(self):
                return answer.read()
            self.send_response(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "no-credentials"))
    return Bucket(s3_server, f"bucket-{uuid.uuid4().hex[:8]}")
