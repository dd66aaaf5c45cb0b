"""The pages for agents and mail, served by `laptop`, steer the agents on `desk` and their mail."""

import pytest
from playwright.sync_api import expect

from ax.protocol.requests import mail
from tests.e2e.owner.test_starting import desk as desk
from tests.e2e.owner.test_starting import folder, notice, running
from tests.e2e.owner.test_starting import laptop as laptop
from tests.e2e.owner.test_starting import pair as pair
from tests.support.browser import DESKTOP, both_sizes, button, confirm, go, row, toasts
from tests.support.browser import browser as browser
from tests.support.browser import visit as visit
from tests.support.prompts import Dialogs
from tests.support.web import Web

pytestmark = pytest.mark.slow
pytest_plugins = ["tests.support.standins.fixtures"]


@pytest.fixture(scope="module")
def web(pair):
    with Web(pair[0]) as serving:
        yield serving


def follow(page, name):
    page.get_by_role("link", name=name).click()


def message(page, text):
    return page.locator(".message").filter(has_text=text)


@both_sizes
def test_an_agent_is_watched_written_to_paused_and_aborted(visit, web, desk, claude, size):
    claude.set_status("busy")
    page = visit(web, size)
    follow(page, "Agents")
    expect(row(page, claude.name)).to_contain_text("busy")
    expect(row(page, claude.name)).to_contain_text(str(claude.workspace))
    follow(page, claude.name)

    button(page, "Pause").press("Enter")
    expect(button(page, "Resume")).to_be_focused()
    assert desk.ax("agent", "show", claude.name)["paused"]
    page.get_by_role("textbox").fill("How far are you?")
    button(page, "Send").click()
    expect(message(page, "How far are you?")).to_contain_text("delivered to host")
    expect(page.get_by_role("main")).to_contain_text("1 unread")
    button(page, "Resume").click()
    expect(button(page, "Pause")).to_be_visible()

    [asked] = claude.ax("messages", "fetch", "--all")["items"]
    claude.ax("reply", asked["id"], f"{'Nearly. ' * 20}**Done** soon.")
    expect(message(page, "Nearly.").locator(".prose strong")).to_have_text("Done")
    expect(message(page, "How far are you?")).to_contain_text("delivered to agent")

    button(page, "Abort turn").click()
    confirm(page, "Abort turn")
    expect(toasts(page)).to_contain_text("The turn has not ended yet")
    assert [frame["priority"] for frame in claude.frames].count("now") == 1
    claude.set_status("idle")
    expect(page.locator(".marks")).to_have_text("idle")


def test_what_an_agent_does_is_shown(visit, web, desk, claude):
    transcript = claude.config / "projects/any" / f"{claude.id}.jsonl"
    transcript.parent.mkdir(parents=True, exist_ok=True)
    dialogs = Dialogs(claude)
    dialogs.transcript = transcript

    def say(text):
        dialogs.note(type="assistant", message={"content": [{"type": "text", "text": text}]})

    say("Reading the tests.")
    page = visit(web, place=f"#/agents/desk/{claude.name}")
    steps = page.get_by_role("list", name="Its latest steps")
    expect(steps).to_contain_text("Reading the tests.")
    say("All pass.")
    claude.set_status("idle")
    expect(steps).to_contain_text("All pass.")


def test_an_agent_is_started_stopped_and_reopened(visit, web, desk):
    workspace = folder(desk, "api")
    page = visit(web, place="#/agents")
    button(page, "Start an agent").click()
    page.get_by_role("combobox", name="Host").select_option("desk")
    page.get_by_role("textbox", name="Folder", exact=True).fill("/")
    page.get_by_label("Name").fill("ann")
    page.get_by_label("What it should do").fill("Mend the build.")
    confirm(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("Choose a folder there")
    page.get_by_role("textbox", name="Folder", exact=True).fill("~/work/api")
    confirm(page, "Start")
    expect(page.get_by_role("heading", level=1)).to_have_text("desk/ann")
    expect(message(page, "Mend the build.")).to_be_visible()
    [(first, run)] = running(desk).items()
    assert run["cwd"] == str(workspace)
    assert "ax messages fetch" in notice(run)

    button(page, "Stop").click()
    confirm(page, "Stop")
    button(page.get_by_role("main"), "Start").click()
    assert running(desk) == {}
    confirm(page, "Start")
    expect(button(page, "Stop")).to_be_visible()
    [(second, run)] = running(desk).items()
    assert second != first
    assert any(one.startswith("--resume=") for one in run["arguments"])


def test_mail_for_a_host_that_is_away_is_cancelled_and_retried(visit, web, laptop, desk):
    desk.agent("away")
    cat = laptop.agent("cat")
    desk.kill()
    expired = cat.ax("send", "desk/away", "Too late", "--ttl", "1s")["id"]
    waiting = cat.ax("send", "desk/away", "Never mind")["id"]
    page = visit(web, place="#/mail/outbox")
    expect(row(page, "Never mind")).to_contain_text("desk is not connected")
    button(row(page, "Never mind"), "Cancel").click()
    confirm(page, "Go back")
    assert laptop.call(mail.Status(waiting, owner=True))["state"] == "waiting"
    button(row(page, "Never mind"), "Cancel").click()
    confirm(page, "Cancel the message")
    expect(row(page, "Never mind")).to_have_count(0)
    laptop.reaches(waiting, "cancelled")

    follow(page, "Threads")
    page.locator(f'a[href$="{expired}"]').click()
    button(message(page, "Too late").first, "Retry").click()
    expect(message(page, "Too late").first).to_contain_text("waiting for host")
    desk.ensure_running()
    expect(message(page, "Too late").first).to_contain_text("delivered to host")


@both_sizes
def test_a_thread_is_a_conversation_whose_attachment_only_downloads(visit, web, laptop, desk, size, request):
    name = request.node.callspec.id
    dan, eve = laptop.agent(f"dan-{name}"), desk.agent(f"eve-{name}")
    report = eve.cwd / "report.html"
    report.write_bytes(b"<script>alert(1)</script>\xff")
    asked = dan.ax("send", f"desk/eve-{name}", "Any news?", "--subject", f"News for {name}")["id"]
    laptop.reaches(asked, "delivered")
    page = visit(web, size, "#/mail")
    follow(page, f"News for {name}")
    expect(message(page, "Any news?")).to_contain_text("delivered to host")
    eve.ax("messages", "fetch", asked)
    answer = eve.ax("reply", asked, "See the file.", "--attach", report)["id"]

    with page.expect_download() as download:
        button(message(page, "See the file."), "Download report.html").click()
    assert download.value.suggested_filename == "report.html"
    assert download.value.path().read_bytes() == report.read_bytes()
    assert laptop.call(mail.Status(answer, owner=True))["state"] == "delivered"

    page.get_by_role("textbox", name=f"Reply to desk/eve-{name}").fill("Thank you.")
    button(page, "Send").click()
    expect(page.locator(".message .prose")).to_have_text(["Any news?", "See the file.", "Thank you."])
    go(page, "#/mail/graph")
    expect(row(page, f"desk/eve-{name} ↔ laptop/dan-{name}")).to_contain_text("2 messages")
    expect(page.get_by_role("img", name="busiest pairs")).to_contain_text(f"eve-{name}")


def test_a_thread_of_another_host_is_read_whole_and_outlasts_its_absence(visit, web, desk):
    gus, fay = desk.agent("gus"), desk.agent("fay")
    (notes := fay.cwd / "notes.bin").write_bytes(bytes(range(256)) * 2000)
    sent = fay.ax("send", "gus", f"Between us. {'word ' * 40}**The end.**", "--attach", notes)["id"]
    page = visit(web, DESKTOP, f"#/mail/thread/{sent}")
    expect(message(page, "Between us.").locator(".prose strong")).to_have_text("The end.")
    expect(button(page, "Cancel")).to_have_count(0)
    with page.expect_download() as download:
        button(page, "Download notes.bin").click()
    assert download.value.path().read_bytes() == notes.read_bytes()
    gus.ax("messages", "fetch", sent)
    gus.ax("reply", sent, "Noted.")
    expect(page.locator(".message .prose")).to_contain_text(["The end.", "Noted."])

    desk.kill()
    expect(page.get_by_role("main")).to_contain_text("Cannot ask desk")
    expect(page.locator(".message .prose")).to_contain_text(["The end.", "Noted."])
    desk.ensure_running()
    expect(page.get_by_role("main")).not_to_contain_text("Cannot ask desk")


def test_a_host_that_does_not_give_a_text_leaves_its_preview_and_the_reason(visit, web, desk):
    desk.agent("ida")
    sent = desk.agent("hal").ax("send", "ida", f"Between us. {'word ' * 40}The end.")["id"]
    page = visit(web)
    why = "Cannot ask desk: ax 0.3.0 there does not know the question."
    refusal = {"ok": False, "error": {"code": "host_unreachable", "message": why}}
    page.route("**/ReadContents", lambda route: route.fulfill(json=refusal))
    go(page, f"#/mail/thread/{sent}")
    expect(message(page, "Between us.")).to_contain_text(f"This is only a preview. {why}")


def test_a_half_written_reply_answers_the_message_that_it_was_begun_for(visit, web, laptop):
    jo, kit = laptop.agent("jo"), laptop.agent("kit")
    first = jo.ax("send", "kit", "First.")["id"]
    page = visit(web, DESKTOP, f"#/mail/thread/{first}")
    page.get_by_role("textbox").fill("Yes.")
    kit.ax("messages", "fetch", first)
    between = kit.ax("reply", first, "Go on.")["id"]
    jo.ax("messages", "fetch", between)
    jo.ax("reply", between, "Second.")
    expect(message(page, "Second.")).to_be_visible()
    button(page, "Send").click()
    assert jo.ax("messages", "wait", "--timeout", "60")["parent"] == first
