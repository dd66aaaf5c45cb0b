"""The first page, served by `laptop`, shows and settles what waits on `desk`."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from ax.protocol.requests import Paging, owner
from ax.protocol.requests.remote import AllowControl, ForbidControl
from tests.support.browser import DESKTOP, both_sizes, button, card, confirm, go, toasts
from tests.support.browser import browser as browser
from tests.support.browser import visit as visit
from tests.support.machines import eventually
from tests.support.prompts import Dialogs, await_id
from tests.support.web import Web

pytestmark = pytest.mark.slow
pytest_plugins = ["tests.support.standins.fixtures"]

_numbers = itertools.count()


@pytest.fixture(scope="module")
def hosts(shared):
    laptop, desk = shared.paired("laptop", "desk")
    desk.call(AllowControl())
    return laptop, desk


@pytest.fixture(scope="module")
def desk(hosts):
    return hosts[1]


@pytest.fixture(scope="module")
def web(hosts):
    with Web(hosts[0]) as serving:
        yield serving


@pytest.fixture(autouse=True)
def empty_feed(web):
    """A page would keep, as a settled card, whatever an earlier test had left for a moment."""

    def is_empty():
        seen = overview(web)
        return not (seen["feed"] or seen["awaited"] or seen["errors"])

    eventually(is_empty, describe=lambda: repr(overview(web)))


@pytest.fixture
def dialogs(start):
    return Dialogs(start())


@pytest.fixture
def bob(desk):
    """A client of a new mailbox on `desk`. What it leaves in the feed is removed afterwards."""
    name = f"bob{next(_numbers)}"
    desk.agent(name)
    with desk.client(name) as client:
        yield client
    desk.ax("agent", "remove", name)
    desk.call(owner.ClearFeed([("desk", one["id"]) for one in feed(desk) if one["cause"] == "note"]))


def overview(web):
    """Return what a page would be told now, which can lag behind the hosts' own feeds."""
    return web.machine.call(owner.Oversee(1))


def feed(machine):
    return machine.call(owner.Feed(Paging(1000)))["items"]


def lose_the_answer(route):
    assert route.fetch().ok
    route.abort()


def places(page):
    return page.get_by_role("article").evaluate_all(
        "cards => cards.map(card => [card.offsetTop, card.offsetHeight])"
    )


def sent_to(machine, address):
    return machine.call(owner.Log(owner.Selection(recipient=address), Paging()))["items"]


def stored(client):
    return [one["id"] for one in client.inbox(all=True)["items"]]


@both_sizes
def test_a_command_is_shown_whole_with_its_hidden_characters_and_approved(visit, web, dialogs, size):
    page = visit(web, size)
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()
    lines = [f"echo {number} {'x' * 150}" for number in range(40)]
    dialog = dialogs.open("Bash", command="\n".join([*lines, "rm\u202e\x1b\u200b -r"]), timeout=2**63 + 1)
    shown = card(page, "Bash")
    for text in (*lines[::13], "rmU+202EU+001BU+200B -r", str(2**63 + 1)):
        expect(shown).to_contain_text(text)
    expect(page).to_have_title("(1) Needs you · ax")
    assert page.evaluate("document.documentElement.scrollWidth") <= size["viewport"]["width"]

    button(shown, "Approve").dblclick()
    expect(shown.get_by_role("status")).to_have_text("Approved, this once.")
    assert dialog.decision() == {"behavior": "allow"}
    expect(page).to_have_title("Needs you · ax")
    expect(toasts(page)).to_be_empty()
    button(page, "Clear settled").click()
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()


def test_an_edit_is_a_diff_and_is_denied_with_a_reason_from_the_keyboard(visit, web, dialogs):
    dialog = dialogs.open("Edit", file_path="a.py", old_string="a\nb\nc", new_string="a\nB\nc")
    page = visit(web, DESKTOP)
    shown = card(page, "a.py")
    expect(shown.locator(".lines > div")).to_have_text(["a", "-b", "+B", "c"])
    expect(button(shown, "Deny")).to_be_enabled()
    shown.get_by_role("link").focus()
    for key in ("Tab", "Enter", *"No", "Enter"):
        page.keyboard.press(key)
    expect(shown.get_by_role("status")).to_have_text("Denied.")
    expect(shown.get_by_role("status")).to_be_focused()
    assert dialog.decision()["message"].endswith(": No")


def test_choices_and_a_plan_are_answered(visit, web, dialogs):
    page = visit(web)
    options = [{"label": "Red"}, {"label": "Blue"}]
    questions = [{"question": "Which?", "options": options}]
    questions += [{"question": "And?", "options": options, "multiSelect": True}]
    asked = dialogs.open("AskUserQuestion", questions=questions)
    shown = card(page, "Which?")
    shown.get_by_role("radio", name="Blue").check()
    for label in ("Red", "Blue"):
        shown.get_by_role("checkbox", name=label).check()
    button(shown, "Answer").click()
    expect(shown.get_by_role("status")).to_have_text("Answered.")
    assert asked.decision()["updatedInput"]["answers"] == {"Which?": "Blue", "And?": "Red, Blue"}

    planned = dialogs.open("ExitPlanMode", plan="First this.\nThen that.")
    button(card(page, "Then that."), "Accept").click()
    expect(card(page, "Then that.").get_by_role("status")).to_have_text("Accepted.")
    assert planned.decision()["behavior"] == "allow"


def test_a_choice_that_would_answer_the_next_question_too_is_not_offered(visit, web, dialogs):
    questions = [{"question": "Colour?", "options": [{"label": "Red; Yes"}]}]
    questions += [{"question": "Delete it?", "options": [{"label": "Yes"}, {"label": "No"}]}]
    dialogs.open("AskUserQuestion", questions=questions)
    shown = card(visit(web), "Colour?")
    expect(shown).to_contain_text("Red; Yes")
    expect(shown.get_by_role("radio")).to_have_count(0)
    button(shown, "Deny").click()
    confirm(shown.page, "Deny")
    expect(shown.get_by_role("status")).to_have_text("Denied.")


@both_sizes
def test_cards_keep_their_places_as_others_come_and_are_settled(visit, web, desk, bob, dialogs, size):
    first = bob.ask("First?")["id"]
    bob.ask("Second?")
    page = visit(web, size)
    card(page, "First?").get_by_role("textbox").fill("Half a thought")
    expect(card(page, "Second?")).to_be_visible()
    before = places(page)

    dialog = dialogs.open("Bash", command="make")  # The feed lists a prompt before any question.
    expect(button(card(page, "make"), "Approve")).to_be_enabled()
    assert places(page)[:2] == before
    before = places(page)
    desk.ax("admin", "reply", first, "From a terminal")
    dialog.answer_at_the_terminal()
    for text in ("First?", "make"):
        expect(card(page, text).get_by_role("status")).to_contain_text("Settled elsewhere")
        expect(card(page, text).get_by_role("button")).to_have_count(0)
    assert places(page)[:3] == before
    expect(card(page, "First?").get_by_role("textbox")).to_have_value("Half a thought")
    card(page, "First?").get_by_role("textbox").press("Control+Enter")

    card(page, "Second?").get_by_role("textbox").fill("Yes")
    button(card(page, "Second?"), "Reply").click()
    expect(card(page, "Second?").get_by_role("status")).to_contain_text("Replied")
    assert places(page)[:3] == before
    eventually(lambda: len(stored(bob)) > 1)
    assert sorted(bob.fetch(one)["body"] for one in stored(bob)) == ["From a terminal", "Yes"]


def test_a_card_takes_no_press_in_the_moment_that_it_appears(visit, web, dialogs):
    page = visit(web)
    page.evaluate("""new MutationObserver(() => {
        const approve = [...document.querySelectorAll("button")].find(one => one.textContent === "Approve");
        if (approve) window.wasDisabled ??= approve.matches(":disabled");
    }).observe(document.body, {childList: true, subtree: true})""")
    dialog = dialogs.open("Bash", command="make")
    expect(button(card(page, "make"), "Approve")).to_be_enabled()
    assert page.evaluate("wasDisabled")
    button(card(page, "make"), "Deny").click()
    confirm(page, "Deny")
    assert dialog.decision()["behavior"] == "deny"


def test_a_long_note_is_read_whole_and_dismissed(visit, web, desk, bob):
    bob.ask(f"Report. {'word ' * 1000}**The end.**", fyi=True)
    shown = card(visit(web), "Report.")
    expect(shown).not_to_contain_text("The end.")
    button(shown, "Read all of it").click()
    expect(shown.locator("strong")).to_have_text("The end.")
    assert len(feed(desk)) == 1
    button(shown, "Dismiss").click()
    expect(shown.get_by_role("status")).to_have_text("Dismissed.")
    assert feed(desk) == []


def test_a_link_leads_to_its_card_however_far_down_or_says_that_it_is_settled(visit, web, bob):
    asked = [bob.ask(f"Number {number}: {'word ' * 700}")["id"] for number in range(14)]
    eventually(lambda: len(overview(web)["feed"]) == 14)
    page = visit(web, place=f"#/needs/{asked[-1]}")
    expect(card(page, "Number 13:")).to_be_in_viewport()
    expect(card(page, "Number 13:")).to_be_focused()
    expect(card(page, "Number 12:")).to_have_count(0)
    page.get_by_role("button", name="Show more").click()
    expect(page.get_by_role("article")).to_have_count(14)

    bob.resolve(asked[0])
    expect(card(page, "Number 0:")).to_contain_text("Settled elsewhere")
    expect(toasts(go(page, f"#/needs/{asked[0]}"))).to_contain_text("has been settled")


def test_a_lost_connection_keeps_the_draft_and_catches_up(visit, web, bob):
    bob.ask("Before?")
    page = visit(web)
    box = card(page, "Before?").get_by_role("textbox")
    box.fill("Half a")
    page.context.set_offline(True)
    button(card(page, "Before?"), "Reply").click()
    expect(toasts(page)).to_contain_text("Your text is kept")
    expect(page.locator("#connection")).to_contain_text("The connection is lost")
    bob.ask("Meanwhile?")
    page.context.set_offline(False)
    expect(card(page, "Meanwhile?")).to_be_visible()
    expect(page.locator("#connection")).to_be_empty()

    web.machine.kill()
    expect(page.locator("#connection")).to_contain_text("daemon")
    web.machine.ensure_running()
    bob.ask("Afterwards?")
    expect(card(page, "Afterwards?")).to_be_visible()
    expect(button(card(page, "Before?"), "Reply")).to_be_enabled()
    go(page, "#/needs")
    expect(box).to_have_value("Half a")
    assert stored(bob) == []


def test_an_approval_whose_result_was_lost_is_not_put_down_to_another(visit, web, dialogs):
    dialog = dialogs.open("Bash", command="make")
    page = visit(web)
    page.route("**/console/Approve", lose_the_answer)
    button(card(page, "make"), "Approve").click()
    expect(toasts(page)).to_contain_text("It is not known whether this was done")
    expect(card(page, "make").get_by_role("status")).to_have_text("Settled, perhaps by your answer.")
    assert dialog.decision() == {"behavior": "allow"}


def test_a_message_whose_confirmation_was_lost_is_stored_once(visit, web, bob):
    address = bob.whoami()["address"]
    page = visit(web, place=f"#/agents/{address}")

    page.route("**/console/Write", lose_the_answer, times=1)
    page.get_by_role("textbox").fill("Only once")
    button(page, "Send").click()
    expect(toasts(page)).to_contain_text("Your text is kept")
    go(page, f"#/agents/{address}")
    button(page, "Send").click()
    expect(page.get_by_role("textbox")).to_have_value("")
    assert len(sent_to(web.machine, address)) == 1

    page.get_by_role("textbox").fill("Only once")  # Words that are written anew are another message.
    button(page, "Send").click()
    expect(page.get_by_role("textbox")).to_have_value("")
    assert len(sent_to(web.machine, address)) == 2


def test_the_card_of_a_silent_host_is_not_called_settled(visit, web, desk, bob):
    bob.ask("Still there?")
    page = visit(web)
    shown = card(page, "Still there?")
    expect(shown).to_be_visible()
    desk.kill()
    expect(shown.get_by_role("status")).to_have_text("desk does not say whether this still waits.")
    expect(page.get_by_role("main")).to_contain_text("Cannot ask desk")
    expect(button(page, "Clear settled")).to_have_count(0)
    desk.ensure_running()
    expect(button(shown, "Reply")).to_be_enabled()


def test_a_session_whose_prompt_becomes_known_is_not_called_settled(visit, web, dialogs):
    dialogs.claude.set_status("waiting", "permission prompt")
    page = visit(web)
    bare = card(page, "only on desk")
    expect(bare).to_be_visible()
    dialog = dialogs.open("Bash", command="make")
    expect(bare.get_by_role("status")).to_have_text("Its prompt has a card of its own now.")
    button(card(page, "make"), "Approve").click()
    assert dialog.decision() == {"behavior": "allow"}


def test_with_control_off_a_refusal_says_what_to_run(visit, web, desk, claude):
    dialog = Dialogs(claude).open("Bash", command="secret command")
    await_id(web.machine)
    desk.call(ForbidControl())
    try:
        page = visit(web)
        expect(card(page, "only on desk")).to_contain_text(f"Go to claude in {claude.workspace}")
        expect(button(page, "Approve")).to_have_count(0)
        card(page, "only on desk").get_by_role("link").click()
        button(page, "Abort turn").click()
        confirm(page, "Abort turn")
        expect(page.get_by_role("alert")).to_contain_text(re.compile("ontrol.*ax admin control on"))
    finally:
        desk.call(AllowControl())
        dialog.answer_at_the_terminal()
