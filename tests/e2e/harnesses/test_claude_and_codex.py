"""The real Claude Code and Codex, with the real ax, against a scripted model.

A harness takes seconds to start, so each test takes its sessions through several scenes.
"""

import json
import re
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal, prepare_codex, trust_codex_hooks
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import NOTICE_COMMAND, PATIENCE, Shell, Stall, Tool
from tests.support.standins import agents

pytestmark = pytest.mark.slow

ACCEPT = "ax install claude --accept-inbound"
QUESTION = "Please review the retry loop in fetch.py. Can it spin?"
ANSWER = "Yes: a 429 resets the counter on line 41. Count every attempt."


@pytest.fixture
def lab(empty_store):
    with Lab(empty_store) as lab:
        yield lab


def ax(host, *arguments, **options):
    return json.loads(host.run(["ax", *arguments, "--format", "json"], **options).stdout)["data"]


def install(host, harness):
    if harness == "codex":
        prepare_codex(host)
    ax(host, "install", harness)
    if harness == "codex":
        trust_codex_hooks(host)


def status(host, message):
    return ax(host, "admin", "status", message)


def await_fetch(host, message):
    until(lambda: status(host, message)["state"] == "fetched", lambda: status(host, message))


def await_reason(host, message, words):
    return until(lambda: words in (found := status(host, message)["reason"] or "") and found)


def await_idle(session):
    def idle():
        listed = ax(session.host, "agent", "sessions", "localhost")["items"]
        return [one["status"] for one in listed if one["session"] == session.id] == ["idle"]

    until(idle, session.screen)


def outputs(session, *steps):
    """Have a session take these steps, and return what it was shown after each."""
    model, end = session.host.model, Stall()
    prompt = model.script(*steps, end)
    session.say(prompt)
    until(end.reached.is_set, session.screen)
    texts = [request.text for request in model.requests if request.session == session.id]
    end.release()
    return texts[-len(steps) :]


def set_up(session, name):
    [shown] = outputs(session, Shell(f"ax agent setup --name {name}"))
    await_idle(session)
    return shown


def with_tools(session):
    """A harness starts a turn without waiting for its MCP servers, so prompt it until it offers ax's."""
    model = session.host.model

    def offered():
        session.say(prompt := model.script())
        request = model.wait_for(prompt)
        await_idle(session)
        return "mcp__ax" in json.dumps(request.body)

    until(offered, session.screen)
    return session


def sender(host):
    """A function that sends from a mailbox with no session, and returns the IDs."""
    folder = host.home / "sender"
    folder.mkdir()
    ax(host, "agent", "setup", "--name", "sam", cwd=folder)

    def send(to, count=1, **options):
        program = (
            "import ax\nwith ax.Client(agent='sam') as client:\n"
            f"    for _ in range({count}): print(client.send({to!r}, 'hello', **{options!r})['id'])"
        )
        ids = host.run([sys.executable, "-I", "-c", program]).stdout.split()
        return ids if count > 1 else ids[0]

    return send


def begin_a_long_turn(session):
    """Returns what lets it go on. It waits in a tool, since an interrupt makes Codex drop a model call."""
    began, go = session.host.workspace / "began", session.host.workspace / "go"
    wait = "touch began; until [ -e go ]; do sleep 0.05; done"
    session.say(session.host.model.script(Shell(wait), Shell("echo last-tool-$((6*7))")))
    until(began.exists, session.screen)
    return go.touch


def notices_naming(model, message):
    return [one for one in model.seen("new message") if re.search(f"fetch[ \\w]* {message}", one.text)]


def test_claude_code_and_codex_on_two_hosts_converse_by_shell_and_by_mcp(lab):
    a, b, model = lab, lab.another("b"), lab.model
    for host, other, harness in ((a, b, "claude"), (b, a, "codex")):
        install(host, harness)
        ax(host, "peer", "add", ax(other, "peer", "card")["card"], "--address", other.address)
    claude, codex = map(with_tools, (ClaudeTerminal(a), CodexTerminal(b)))
    assert ": reachable" in set_up(claude, "ann")
    assert "b/bob" in outputs(codex, Tool("setup", name="bob"))[0]
    await_idle(codex)
    by_mcp = False

    def fetch(notice):
        return [Tool("fetch", ids=agents.ids(notice[0])) if by_mcp else Shell(notice[0])]

    def reply(hint):
        return [
            Tool("send", reply_to=hint[1], text=ANSWER) if by_mcp else Shell(f"ax reply {hint[1]} '{ANSWER}'")
        ]

    model.on(r"(?<=To read, run:\n).*", fetch)
    model.on(r"Next: ax reply (m_\w+)", reply, session=codex.id)
    asking = (
        Shell(f"ax send b/bob '{QUESTION}' --subject 'Review: retry loop' --request"),
        Tool("send", to="b/bob", text=QUESTION, request=True),
    )
    for turn, step in enumerate(asking, 1):
        by_mcp = isinstance(step, Tool)
        claude.say(model.script(step))
        model.wait_for(f"| {QUESTION}", session=codex.id, count=turn)
        model.wait_for(f"| {ANSWER}", session=claude.id, count=turn)
        await_idle(claude)
        await_idle(codex)

    for host in (a, b):
        mail = ax(host, "admin", "status", "--all")["items"]
        assert [one["state"] for one in mail] == ["fetched"] * 4
    assert [len(model.seen("1 new message", session=one.id)) for one in (claude, codex)] == [2, 2]
    assert "sandbox_mode` is `workspace-write" in json.dumps(model.seen("", session=codex.id)[0].body)


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_session_is_asked_to_set_up_and_then_is_disturbed_only_as_much_as_asked(lab, harness):
    install(lab, harness)
    model, send = lab.model, sender(lab)
    session = ClaudeTerminal(lab, allow=["Bash"]) if harness == "claude" else CodexTerminal(lab)
    model.obey_notices()

    [listed] = ax(lab, "agent", "sessions")["items"]
    assert (listed["session"], listed["mailbox"], listed["reachable"]) == (session.id, None, True)
    first = ax(
        lab, "send", "--harness", harness, "--session", session.id, "--message", "hi", "--agent", "sam"
    )
    assert first["reason"] == "no mailbox yet"
    assert first["id"] not in model.wait_for("has no mailbox yet").text
    model.wait_for(f"Next: ax messages fetch {first['id']}")
    await_fetch(lab, first["id"])
    await_idle(session)

    attention_levels_are_kept(session, f"project-{harness}", send)


def test_an_embedded_codex_is_interrupted_through_its_hook(lab):
    install(lab, "codex")
    send, codex = sender(lab), CodexTerminal(lab, embedded=True)
    set_up(codex, "bob")
    lab.model.obey_notices()
    attention_levels_are_kept(codex, "bob", send)


def test_codex_exec_which_has_no_push_route_hears_of_mail_before_it_ends(lab):
    install(lab, "codex")
    send, stall = sender(lab), Stall()
    lab.model.obey_notices()
    prompt = lab.model.script(Shell("ax agent setup --name bob"), stall)
    command = ["codex", "exec", "--skip-git-repo-check", prompt]
    codex = lab.spawn(command, stdin=subprocess.DEVNULL)
    lab.model.wait_for("cannot be woken")
    sent = send("bob")
    stall.release()
    await_fetch(lab, sent)
    assert codex.wait(PATIENCE) == 0


def attention_levels_are_kept(session, name, send):
    host, model = session.host, session.host.model
    ax(host, "agent", "setup", "--name", "cam", cwd=host.home / "sender")
    before = len(model.requests)
    quiet = [send(name, attention="background"), send(name, attention="fyi"), send("cam", cc=[name])]
    go_on = begin_a_long_turn(session)
    assert len(model.requests) == before + 1

    twenty, urgent = send(name, 20), send(name, attention="interrupt")
    until(lambda: status(host, twenty[-1])["reason"])
    go_on()
    for message in (urgent, twenty[-1]):
        await_fetch(host, message)
    await_idle(session)

    [interruption], [merged] = notices_naming(model, urgent), notices_naming(model, twenty[0])
    order = [model.requests.index(one) for one in (interruption, model.wait_for("last-tool-42"), merged)]
    assert order[0] < order[1] < order[2]
    assert "ax: 20 new messages" in merged.text
    assert agents.ids(re.search(NOTICE_COMMAND, merged.text)[0]) == twenty
    assert sum(one.text.count(" new message") for one in model.requests[before:]) == 2
    assert not any(map(model.seen, quiet))


def is_denied_the_key_and_still_sends(claude):
    lab, key = claude.host, claude.host.home / ".ax/host.key"
    # Claude Code would refuse a command that names the key before its sandbox had a say.
    (lab.workspace / "look.sh").write_text(f"cat {key}; ax send sam lost; echo left: $(ls {key.parent}).")
    read, looked, sent = outputs(
        claude, Tool("Read", server=None, file_path=str(key)), Shell("sh look.sh"), Shell("ax send sam kept")
    )
    assert "denied by your permission settings" in read
    assert f"{key}: No such file" in looked
    assert "[sandbox_blocked]" in looked
    assert "left: ." in looked, "a second daemon was started"
    assert "delivered to host" in sent
    await_idle(claude)


def test_mail_follows_a_sandboxed_claude_code_through_clear_and_resume_and_a_killed_one_is_not_listed(lab):
    needs.program("socat")
    # With sockets allowed, ax can tell the sandbox only by the empty folder in the place of AX_HOME.
    sandbox = {"enabled": True, "network": {"allowAllUnixSockets": True}}
    (lab.home / ".claude").mkdir()
    (lab.home / ".claude/settings.json").write_text(json.dumps({"sandbox": sandbox}))
    install(lab, "claude")
    model, send, claude = lab.model, sender(lab), ClaudeTerminal(lab, allow=["Bash(sh look.sh)"])
    set_up(claude, "ann")
    is_denied_the_key_and_still_sends(claude)
    model.obey_notices()

    claude.clear()
    await_fetch(lab, after_clear := send("ann"))
    assert notices_naming(model, after_clear)[0].session == claude.id
    model.wait_for("this session's mailbox is ann", session=claude.id)
    await_idle(claude)
    assert f"Session {claude.id}: reachable" in outputs(with_tools(claude), Tool("agents", view="me"))[0]
    await_idle(claude)

    conversation = claude.id
    until(lambda: '"done"' in next(lab.home.glob(f".claude/projects/*/{conversation}.jsonl")).read_text())
    claude.kill()
    assert claude.record
    assert ax(lab, "agent", "sessions")["items"] == []
    await_reason(lab, meanwhile := send("ann"), "no session running")

    ClaudeTerminal(lab, "--resume", conversation)
    await_fetch(lab, meanwhile)
    await_fetch(lab, send("ann"))


def test_a_hold_in_bypass_mode_is_named_before_and_after_it_happens(lab):
    model, send, claude = lab.model, sender(lab), ClaudeTerminal(lab, bypass=True)

    def warnings():
        return [one["detail"] for one in ax(lab, "doctor")["checks"] if ACCEPT in (one["fix"] or "")]

    shown = set_up(claude, "ann")
    assert "cannot be woken" in shown
    assert ACCEPT in shown
    assert claude.id in warnings()[0]

    model.obey_notices()
    held = send("ann")
    assert ACCEPT in await_reason(lab, held, "is holding the notice")
    assert "notice held" in lab.run(["ax", "messages", "status", held]).stdout
    assert "A notice for ann was held." in warnings()
    assert not model.seen(held)

    lab.run(ACCEPT.split())
    await_fetch(lab, held)
    assert warnings() == []
    assert ax(lab, "agent", "show", "ann")["session"]["reachable"]


def test_mail_follows_codex_through_esc_and_resume_and_a_new_thread_is_offered_the_mailbox(lab):
    (lab.home / ".codex").mkdir()
    (lab.home / ".codex/config.toml").write_text("thread_unload_delay_secs = 1\n")
    install(lab, "codex")
    model, send, codex = lab.model, sender(lab), CodexTerminal(lab)
    set_up(codex, "bob")
    model.on(r"(?<=To read, run:\n).*", lambda notice: [Shell(notice[0])])

    codex.say(model.script(stall := Stall()))
    stall.wait()
    codex.press("Escape")
    await_idle(codex)
    await_reason(lab, stalled := send("bob"), "interrupted with Esc")
    codex.say("carry on")
    await_fetch(lab, stalled)
    await_idle(codex)

    codex.kill()
    until(lambda: ax(lab, "agent", "sessions")["items"] == [])
    await_reason(lab, meanwhile := send("bob"), "no session running")
    codex = CodexTerminal(lab, resume=codex.id)
    await_fetch(lab, meanwhile)
    await_idle(codex)

    second = CodexTerminal(lab)
    second.say("hello there")
    assert "ax agent setup --name bob --takeover" in model.wait_for("mailbox bob", session=second.id).text
    await_idle(second)
    refused, taken = outputs(
        second, Shell("ax messages inbox --agent bob"), Shell("ax agent setup --name bob --takeover")
    )
    assert "not_your_mailbox" in refused
    assert f"Session {second.id}: reachable" in taken
    await_idle(second)

    second.clear()
    until(lambda: not ax(lab, "agent", "show", "bob")["attached"])
    second.say("hello again")
    assert "run:\nax agent setup --name bob" in model.wait_for("has the mailbox bob", session=second.id).text


def test_codex_is_blocked_before_install_and_after_it_gets_only_its_own_commands_and_files(lab):
    sender(lab)
    daemon, secret = ax(lab, "daemon", "status"), lab.home / "diary.txt"
    socket = next(path for path in (lab.home / ".ax").iterdir() if path.is_socket())
    inode = socket.stat().st_ino
    codex = CodexTerminal(lab)
    [blocked] = outputs(codex, Shell("ax agent setup"))
    assert "[sandbox_blocked]" in blocked
    assert "ax install codex" in blocked
    assert (ax(lab, "daemon", "status")["pid"], socket.stat().st_ino) == (daemon["pid"], inode)

    install(lab, "codex")
    secret.write_text("private")
    (lab.workspace / "notes.txt").write_text("public")
    (lab.workspace / "link").symlink_to(secret)
    expected = {
        "agent setup": "reachable",
        "send sam --message-file notes.txt": "delivered to host",
        "admin send sam hi --as-owner": "[sandbox_blocked]",
        "peer invite --as-owner": "[sandbox_blocked]",
        "uninstall codex --as-owner": "[sandbox_blocked]",
        "daemon stop": "[sandbox_blocked]",
        "agent remove sam": "[sandbox_blocked]",
        f"send sam --message-file {secret}": "[file_not_allowed]",
        "send sam hi --attach link": "[file_not_allowed]",
        f"messages fetch --all --save-to {lab.home}/saved": "[file_not_allowed]",
        f"messages wait --timeout 1 --out-dir {lab.home}/saved": "[file_not_allowed]",
        f"agent setup --name other --workspace {lab.home}/sender": "[file_not_allowed]",
    }
    steps = [
        *(Shell(f"ax {command}") for command in expected),
        Tool("send", to="sam", text="hi", attach=[str(secret)]),
    ]
    *shown, by_mcp = outputs(with_tools(CodexTerminal(lab)), *steps)
    for (command, words), text in zip(expected.items(), shown, strict=True):
        assert words in text, command
    assert "[file_not_allowed]" in by_mcp
    assert len(ax(lab, "admin", "status", "--all")["items"]) == 1
    assert ax(lab, "daemon", "status")["pid"] == daemon["pid"]
    assert not (lab.home / "saved").exists()
