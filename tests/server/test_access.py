import pytest

from keras_transformer.errors import InputError
from keras_transformer.server import running
from keras_transformer.server.access import Keys, allowed_sites
from tests.server.conftest import MODEL, PREDICT

BODY = '{"instances": ["a"], "text": "a"}'


def test_only_its_own_site_and_those_allowed_are_answered(echo_server):
    model, client, _ = echo_server(allowed=allowed_sites(["MT.example", "http://app.test:3000/"]))
    port = client.base_url.port
    welcome = [
        {},
        {"Content-Type": "text/plain"},
        {"Host": f"LOCALHOST:{port}", "Origin": f"http://localhost:{port}"},
        {"Host": f"[::1]:{port}", "Origin": f"http://[::1]:{port}"},
        {"Host": "mt.example", "Origin": "https://mt.example"},
        {"Origin": "https://mt.example:8443"},
        {"Origin": "http://app.test:3000"},
    ]
    strangers = [
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example@localhost"},
        {"Host": "[::1"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Origin": "https://mt.example.other.example"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "http://app.test:3001"},
    ]
    for headers in strangers:
        for response in (
            client.post(PREDICT, content=BODY, headers=headers),
            client.get("/metrics", headers=headers),
        ):
            assert response.status_code == 403 and "--allow-host" in response.json()["error"]
            assert "access-control-allow-origin" not in response.headers
    assert not model.batches
    for headers in welcome:
        assert client.post(PREDICT, content=BODY, headers=headers).status_code == 200, headers

    asking = {"Access-Control-Request-Method": "POST", "Origin": "http://app.test:3000"}
    asking["Access-Control-Request-Headers"] = "authorization"
    assert client.options(PREDICT, headers=asking).headers["access-control-allow-origin"]


def test_without_a_key_no_route_runs_a_model(echo_server, tmp_path, capfd):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst-key \r\n\r\nsecond-key")
    model, client, _ = echo_server(keys=Keys(tmp_path / "keys"))
    paths = client.get("/openapi.json").json()["paths"]
    posts = [path.format(name="translator", version=1) for path in paths if "post" in paths[path]]
    wrong = ["Bearer", "Bearer first", "Bearer first-key2", "Basic first-key", "first-key"]
    for path in posts:
        for headers in [{}, *({"Authorization": x} for x in [*wrong, "Bearer é".encode()])]:
            response = client.post(path, content=BODY, headers=headers)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    for path in ("/", "/health", "/metrics", MODEL):
        assert client.get(path).status_code == 200
    assert len(posts) == 3 and not model.batches
    for path, key in zip(posts, ["first-key", "second-key", "first-key"], strict=True):
        headers = {"Authorization": f"bearer {key}"}
        assert client.post(path, content=BODY, headers=headers, timeout=60).status_code == 200
    assert "-key" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b" \n\n", "holds no key"), (b"a\nKEY = hush", "line 2"), ("hush".encode("utf-16"), "UTF-8")],
)
def test_a_key_file_that_cannot_work_is_refused_without_showing_it(tmp_path, content, message):
    (tmp_path / "keys").write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        Keys(tmp_path / "keys")
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("name", ["*", "", "a,b", "a b", "a:port"])
def test_an_allowed_host_is_one_name(name):
    with pytest.raises(InputError, match="one name"):
        allowed_sites([name])


@pytest.mark.parametrize("host", ["0.0.0.0", "", "0", "::"])
def test_beyond_loopback_it_starts_only_with_a_key_or_no_auth(host):
    with pytest.raises(InputError, match="--api-key-file"), running.bound(host, 0, True):
        pass
