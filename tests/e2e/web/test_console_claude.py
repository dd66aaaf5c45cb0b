"""A phone approves a prompt of the real Claude Code, which runs on another host."""

import json
import shlex
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import needs
from tests.support.browser import PHONE, button, card, chromium, tab
from tests.support.lab.harnesses import ClaudeTerminal
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell
from tests.support.lab.remote_owner import RemoteOwner

pytestmark = pytest.mark.slow


def chromium_in(lab, folder):
    """Write a program that runs Chromium on the lab's network, which has nothing but its own loopback."""
    enter = [needs.program("nsenter"), f"--target={lab.pid}", "--preserve-credentials", "--user", "--net"]
    program = folder / "chromium"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*enter, needs.program("chromium")])} "$@"\n')
    program.chmod(0o755)
    return program


def test_a_real_prompt_is_approved_from_a_phone(empty_store, tmp_path):
    with Lab(empty_store) as lab:
        owner = RemoteOwner(lab)
        assert owner.ax("install", "claude", on=owner.desk)["ok"]
        server = lab.spawn(
            ["ax", "web", "--format", "json"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        served = json.loads(server.stdout.readline())["data"]
        with chromium(chromium_in(lab, tmp_path)) as browser, tab(browser, served["url"], **PHONE) as page:
            page.goto(served["login_url"])
            button(page, "Sign in").tap()
            expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()

            claude, made = ClaudeTerminal(owner.desk), owner.desk.workspace / "made"
            claude.say(lab.model.script(Shell("echo approved > made")))
            shown = card(page, "echo approved > made")
            expect(shown).to_contain_text(f"Bash in {owner.desk.workspace}")
            claude.wait_for("Do you want to proceed")
            assert not made.exists()
            button(shown, "Approve").tap()
            expect(shown.get_by_role("status")).to_have_text("Approved, this once.")
            until(lambda: made.exists() and made.read_text() == "approved\n", claude.screen)
