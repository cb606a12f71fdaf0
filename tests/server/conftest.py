import contextlib
import re
import shutil
import subprocess

import httpx
import pytest

from tests.helpers import COMMAND


@contextlib.contextmanager
def serving(model, *flags):
    """The real command on a free loopback port. Yields its process and a client."""
    with subprocess.Popen(
        [*COMMAND, "serve", model, "--port", "0", *flags], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            first_line = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", first_line)
            assert url, first_line
            with httpx.Client(base_url=url[0], timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


@pytest.fixture(scope="package")
def client(demo_run, tmp_path_factory):
    versions = tmp_path_factory.mktemp("versions")
    shutil.copytree(demo_run / "saved_model" / "1", versions / "7")
    with serving(versions) as (_, client):
        yield client
