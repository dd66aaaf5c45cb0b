"""What `ax doctor` says of an install."""

import json

from ax import install
from ax.cli.host import doctor
from ax.install import guide


def test_an_install_whose_hooks_are_turned_off_is_not_ok(tmp_path, monkeypatch):
    env, settings = {"HOME": str(tmp_path), "PATH": str(tmp_path)}, tmp_path / ".gemini/settings.json"
    monkeypatch.setattr("os.environ", env)
    settings.parent.mkdir()
    settings.write_text('{"hooksConfig": {"enabled": false}}')
    assert list(doctor._installs()) == []

    install.plan("gemini", skill=guide.text("gemini"), env=env).apply()
    [check] = doctor._installs()
    assert (check["state"], check["fix"]) == ("warning", "Set it to true, and restart its sessions.")
    assert f"hooksConfig.enabled in {settings}" in check["detail"]

    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"hooksConfig": {"enabled": True}}))
    assert [check["state"] for check in doctor._installs()] == ["ok"]
