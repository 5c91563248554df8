"""The built-in page, in Chromium."""

from playwright.sync_api import expect

from support import numoe
from support.chat_models import MARKUP, chatting, scripted
from support.server import serving, wait_for

expect.set_options(timeout=numoe.HANG_SECONDS * 1000)


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_a_chat_stays_text_and_the_sockets_show(page, tmp_path):
    model = scripted(["<b>Hm</b>", "</think>", MARKUP, "\n```html\n<i>code</i>\n```", "<|user|>"])
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with serving(
        model.write(tmp_path / "m.gguf"), "--temp", 0, "--alias", MARKUP, "--api-key", "k"
    ) as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("k")
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text(MARKUP)
        say(page, "<u>Tide?</u>")
        expect(page.locator("article small")).to_contain_text("5 tokens at")
        expect(page.locator("article.user")).to_have_text("<u>Tide?</u>")
        expect(page.locator("details div")).to_have_text("<b>Hm</b>")
        expect(page.locator(".content")).to_contain_text(MARKUP)
        expect(page.locator("pre")).to_have_text("<i>code</i>")
        assert page.locator("img, b, i, u").count() == 0
        expect(page.locator("#ranks tr")).to_have_count(2)
        expect(page.locator("#slots tr").first).not_to_contain_text("slots0 of")
        assert all(url.startswith(server.url) for url in requests)


def test_an_answer_can_be_stopped_and_a_refused_message_is_kept(page, tmp_path):
    with serving(chatting().write(tmp_path / "m.gguf"), "--ignore-eos", "-c", 50000, ranks=1) as server:
        page.goto(server.url)
        say(page, "Tide?")
        wait_for(server.busy_slots)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("article small")).to_have_text("Stopped.")
        wait_for(lambda: not server.busy_slots())
        long = "7 " * 30000
        say(page, long)
        expect(page.locator("article .error")).to_contain_text("exceeds the available context size")
        expect(page.get_by_label("Message")).to_have_value(long)
        page.get_by_role("button", name="New chat").click()
        expect(page.locator("article")).to_have_count(0)
    expect(page.locator("#state")).to_have_text("The server does not answer.")
