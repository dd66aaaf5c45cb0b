"""`config.toml` and the variables that override it."""

import socket

import pytest


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name = desk", "line 1"),
        (b'nmae = "desk"', "did you mean name"),
        (b'name = "two words"', "two words"),
        (b'mdns = "perhaps"', "mdns"),
        (b"listen = 70000", "70000"),
        ('name = "desk"'.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_damaged_config_is_named_with_its_fault(machines, content, cause):
    a = machines.new("a")
    (a.home / "config.toml").write_bytes(content)
    error = a.fails("agent", "list")
    assert (error["code"], error["retry"], a.pid) == ("invalid_config", "after_fix", None)
    assert str(a.home / "config.toml") in error["message"]
    assert cause in error["message"]


def test_a_bad_variable_is_not_blamed_on_the_file(machines):
    error = machines.new("a", AX_MDNS="perhaps").fails("agent", "list")
    assert error["code"] == "invalid_config"
    assert "AX_MDNS" in error["message"]


def test_the_config_is_read_at_each_start_and_variables_override_it(machines):
    a = machines.new("a")
    (a.home / "config.toml").write_text('name = "Filed"\n', encoding="utf-8-sig", newline="\r\n")
    assert a.ax("daemon", "start")["host"]["name"] == "a"
    assert a.ax("daemon", "restart", env={"AX_NAME": ""})["host"]["name"] == "filed"


def test_a_port_that_is_taken_is_named(machines):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        error = machines.new("a", AX_LISTEN=address).fails("peer", "invite")
    assert error["code"] == "listen_failed"
    assert address in error["message"]
