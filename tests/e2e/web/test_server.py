"""`ax web` as a process: where it listens, whom it answers, and how it ends."""

import concurrent.futures
import datetime
import ipaddress
import shutil
import signal
import socket
import ssl
from pathlib import Path

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

import ax
from ax.protocol import VERSION
from ax.protocol.requests.remote import Audit
from tests.support.machines import eventually, reserve_port
from tests.support.web import Web

PUBLIC = "https://desk.example.ts.net"
IN_A_HARNESS = {"CODEX_THREAD_ID": "019a0000-0000-7000-8000-000000000000"}


@pytest.fixture(scope="module")
def web(shared):
    reservation, port = reserve_port()
    a, _ = shared.paired("a", "b")
    with reservation, Web(a, "--listen", f"127.0.0.1:{port}", "--url", PUBLIC, "--rate-limit", "3") as served:
        yield served


def certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=ax test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "cert.pem").write_bytes(signed.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    return "--tls-cert", "cert.pem", "--tls-key", "key.pem"


def test_only_its_own_names_and_pages_are_answered(web):
    port = web.address.rpartition(":")[2]
    for headers in (
        {"Host": "Desk.example.ts.net:443", "Origin": PUBLIC},
        {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"},
        {"Origin": PUBLIC},  # A proxy may put its target in Host.
    ):
        assert web.request("GET", "/healthz", headers=headers).status == 200, headers
    for headers in (
        {"Host": f"rebound.example:{port}"},
        {"Host": f"rebound.example@127.0.0.1:{port}"},
        {"Host": "127.0.0.1:1"},
        {"Host": "["},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "http://desk.example.ts.net"},
        {"Origin": f"{PUBLIC}:8443"},
    ):
        answer = web.request("GET", "/healthz", headers=headers)
        assert (answer.status, answer.error["code"]) == (403, "forbidden"), headers


@pytest.mark.parametrize("path", ["/", "/healthz", "/metrics", "/nothing"])
def test_every_answer_forbids_framing_and_inline_script(web, path):
    headers = web.request("GET", path).headers
    policy = headers["Content-Security-Policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
    assert (headers["X-Content-Type-Options"], headers["Set-Cookie"]) == ("nosniff", None)


def test_metrics_need_their_own_token_and_are_in_prometheus_form(web):
    web.machine.agent("ann").ax("send", "ann", "A private text")
    assert web.request("GET", "/metrics").headers["WWW-Authenticate"] == "Bearer"
    assert web.request("GET", "/metrics", token="ax_wrong").status == 401
    for other in (web.token("ci"), web.sign_in()["secret"]):
        assert web.request("GET", "/metrics", token=other).status == 403
    body = web.request("GET", "/metrics", token=web.token("--metrics")).body.decode()
    samples = [one for family in text_string_to_metric_families(body) for one in family.samples]
    read = {(one.name, *one.labels.values()): one.value for one in samples}
    assert read["ax_deliveries", "delivered"] == read["ax_link_up", "b"] == 1
    assert read["ax_oldest_waiting_seconds",] == read["ax_wakes_total", "failed"] == 0
    assert read["ax_commit_seconds_bucket", "+Inf"] == read["ax_commit_seconds_count",] > 0
    assert "private" not in body


def test_a_crowd_of_first_requests_is_limited_and_other_tokens_are_not(web):
    busy, calm = web.token("--metrics"), web.token("--metrics")
    with concurrent.futures.ThreadPoolExecutor(40) as threads:
        answers = list(threads.map(lambda _: web.request("GET", "/metrics", token=busy), range(40)))
    assert {one.status for one in answers} == {200, 429}
    assert {one.headers["Retry-After"] for one in answers if one.status == 429} == {"1"}
    assert web.request("GET", "/metrics", token=calm).status == 200
    eventually(lambda: web.request("GET", "/metrics", token=busy).status == 200)


def test_a_revoked_token_is_refused_at_once(web):
    made = web.machine.ax("token", "create", "--metrics")
    assert web.request("GET", "/metrics", token=made["token"]).status == 200
    web.machine.ax("token", "revoke", made["id"])
    assert web.request("GET", "/metrics", token=made["token"]).error["code"] == "unauthorized"


def test_login_prints_a_fresh_link_and_a_code_for_another_device(web):
    assert web.login_url.startswith(f"{PUBLIC}/#login=")
    again = web.machine.ax("web", "login")
    assert again["url"] == PUBLIC and again["login_url"] != web.login_url
    assert "█" in web.machine.run("web", "login").stdout


def test_it_holds_no_key_and_opens_no_store(web):
    web.request("GET", "/metrics", token=web.token("--metrics"))
    opened = [one.path for one in psutil.Process(web.process.pid).open_files()]
    assert [Path(path).parent.name for path in opened if "/.ax/" in path] == ["console-addresses"]


def test_an_agent_gets_no_link_and_no_token(web):
    for command in (["web", "--listen", "127.0.0.1:0"], ["web", "login"], ["web", "install"]):
        assert web.machine.fails(*command, env=IN_A_HARNESS)["code"] == "owner_only"
    assert (
        web.machine.fails("token", "create", "mine", "--as-owner", env=IN_A_HARNESS)["code"] == "owner_only"
    )
    assert web.machine.call(Audit())["items"][0]["result"] == "owner_only"


def test_a_token_that_is_typed_in_place_of_an_id_is_not_printed(web):
    secret = web.token("ci")
    for command in (
        ["token", "revoke", secret],
        ["token", "list", secret],
        ["token", "create", secret + "/"],
    ):
        done = web.machine.run(*command)
        assert done.returncode and secret not in done.stdout + done.stderr
    assert secret not in str(web.machine.call(Audit()))


@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("web_insecure", ["--listen", "192.0.2.1:0"]),
        ("web_insecure", ["--url", "http://desk.example"]),
        ("usage", ["--listen", "7736"]),
        ("usage", ["--listen", "127.0.0.1:70000"]),
        ("usage", ["--url", "https://desk.example/ax"]),
        ("usage", ["--tls-cert", "cert.pem"]),
        ("usage", ["--no-console", "install"]),
        ("file_error", ["--tls-cert", "missing.pem", "--tls-key", "missing.pem"]),
        ("file_error", ["--tls-cert", ".ax/axd.log", "--tls-key", ".ax/axd.log"]),
    ],
)
def test_bad_settings_are_refused_with_a_next_step(web, code, flags):
    error = web.machine.fails("web", *flags, status=2 if code == "usage" else 1)
    assert error["code"] == code and (error["hint"] or error["next"])


def test_a_port_in_use_is_refused_and_the_running_console_keeps_its_links(web):
    assert web.machine.fails("web", "--listen", web.address)["code"] == "listen_failed"
    assert web.machine.ax("web", "login")["url"] == PUBLIC


def test_links_lead_to_the_first_server_again_once_a_second_has_ended(web):
    for _ in range(2):
        with Web(web.machine) as second:
            assert web.machine.ax("web", "login")["url"] == second.url
            assert len(list((web.machine.home / "console-addresses").iterdir())) == 2
        assert web.machine.ax("web", "login")["url"] == PUBLIC


def test_it_serves_tls_and_outlives_the_daemon_without_starting_one(machines):
    a = machines.running("a")
    flags = certificate(a.cwd)
    with Web(a, *flags, "--no-console", tls=ssl.create_default_context(cafile=a.cwd / "cert.pem")) as web:
        token = web.token("--metrics")
        assert (web.url.startswith("https://127.0.0.1:"), web.login_url) == (True, None)
        assert web.request("GET", "/").status == 404
        assert a.fails("web", "login")["code"] == "web_not_running"
        with socket.create_connection(("127.0.0.1", int(web.address.rpartition(":")[2]))) as plain:
            plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert not plain.recv(100).startswith(b"HTTP")
        a.ax("daemon", "stop")
        for answer in (web.request("GET", "/healthz"), web.request("GET", "/metrics", token=token)):
            assert (answer.status, answer.error["stored"]) == (503, False)
        assert a.pid is None
        a.ensure_running()
        assert web.request("GET", "/metrics", token=token).status == 200


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_link_is_given_once_it_has_ended(machines, ending):
    a = machines.running("a")
    with Web(a) as web:
        assert "█" not in a.run("web", "login").stdout
        web.process.send_signal(ending)
        assert web.process.wait(60) == (-ending if ending == signal.SIGKILL else 0)
        assert web.process.stdout.read() == b""
    assert a.fails("web", "login")["code"] == "web_not_running"


def test_after_an_upgrade_in_place_mcp_asks_for_a_restart(machines, tmp_path):
    a, installed = machines.running("a"), tmp_path / "site/ax"
    shutil.copytree(Path(ax.__file__).parent, installed)
    token = a.ax("token", "create", "ci")["token"]
    a.env["PYTHONPATH"] = str(installed.parent)
    with Web(a) as web:
        release = installed / "protocol/__init__.py"
        release.write_text(release.read_text().replace(VERSION, "99.0.0"))
        answer = web.request("POST", "/mcp", token=token, json={})
        assert (answer.status, answer.error["code"]) == (503, "version_mismatch")
        assert "restart `ax web`" in answer.error["hint"]
        assert web.request("GET", "/api/v1/inbox", token=token).status == 200
