"""The built-in page, in Chromium."""

from playwright.sync_api import expect

from support import fronts, numoe
from support.chat_models import MARKUP, chatting, scripted
from support.server import serving, started, wait_for

expect.set_options(timeout=numoe.HANG_SECONDS * 1000)


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def sent_chats(page):
    """The list grows as the page asks."""
    bodies = []
    page.on("request", lambda sent: sent.url.endswith("/completions") and bodies.append(sent.post_data_json))
    return bodies


def expect_answers(page, count):
    expect(page.locator("article small", has_text="tokens at")).to_have_count(count)
    expect(page.locator("#send")).to_have_text("Send")


def test_markdown_is_shown_but_a_models_text_stays_text(page, tmp_path):
    code = "<!doctype html>\n<script>alert('é &amp;')</script>\n"
    markdown = [
        "\n\n## Tides\n1. **High** &lt; `low`\n\n|a|b|\n|---|:-:|\n|1|2|\n\n",
        "[bad](javascript:alert(1)) ![image](http://localhost:1/x.png)\n",
        f"```html\n{code}```",
    ]
    model = scripted(["<b>Hm</b>", "</think>", MARKUP, *markdown, "<|user|>"])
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
        expect(page.locator("article small")).to_contain_text("7 tokens at")
        expect(page.locator("article.user .plain")).to_have_text("<u>Tide?</u>")
        expect(page.locator(".reasoning div")).to_have_text("<b>Hm</b>")
        content = page.locator(".content")
        expect(content).to_contain_text(MARKUP)
        for tag, text in [("h2", "Tides"), ("ol li", "High < low"), ("strong", "High"), ("td", ["1", "2"])]:
            expect(content.locator(tag)).to_have_text(text)
        assert page.locator("body :is(img, b, u, script), a[href^=javascript]").count() == 0

        with page.expect_download() as download:
            content.get_by_role("button", name="Save").click()
        assert (download.value.suggested_filename, download.value.path().read_text()) == ("code.html", code)
        content.get_by_role("button", name="Copy").click()
        page.get_by_label("Message").press("Control+V")
        expect(page.get_by_label("Message")).to_have_value(code)

        expect(page.locator("#ranks tr")).to_have_count(2)
        expect(page.locator("#slots tr").first).not_to_contain_text("slots0 of")
        assert all(url.startswith(server.url) for url in requests)


def test_a_file_without_a_fence_is_code_too(page, tmp_path):
    file = "<!DOCTYPE html>\n<style>\n\n* { margin: 0 }\n</style>\n```\na*b*c &amp; \\_ '</html>'\n</html>"
    model = scripted(["</think>", f"<html> is its root:\n{file}", "\n**Done**", "<|user|>"])
    with serving(model.write(tmp_path / "m.gguf"), "--temp", 0, ranks=1) as server:
        page.goto(server.url)
        say(page, "A page, please")
        expect(page.locator(".content strong")).to_have_text("Done")
        assert page.locator("pre").text_content() == file + "\n"

        page.route("**/completions", lambda _: None)  # As if the model were loading.
        say(page, "Another")
        expect(page.locator("#send")).to_have_text("Stop")
        page.reload()
        expect(page.get_by_label("Message")).to_have_value("Another")


def test_models_settings_edits_and_a_reload(page, tmp_path):
    sent = sent_chats(page)
    with started("--models-dir", fronts.write_models(tmp_path), "--ignore-eos") as front:
        page.goto(front.url)
        page.get_by_label("Model", exact=True).select_option("qwen")
        page.get_by_text("Settings").click()
        for label, value in [("System prompt", "Be brief."), ("Max tokens", "9"), ("Temperature", "0.5")]:
            page.get_by_label(label).fill(value)
        page.get_by_label("Thinking").select_option("off")
        for count, text in enumerate(["Tide?", "When?"], 1):
            say(page, text)
            expect_answers(page, count)
        settings = {
            "model": "qwen",
            "stream": True,
            "max_tokens": 9,
            "temperature": 0.5,
            "reasoning_budget": 0,
        }
        assert sent[1] == settings | {"messages": sent[1]["messages"]}
        assert [message["content"] for message in sent[1]["messages"]][:2] == ["Be brief.", "Tide?"]
        expect(page.locator("#models tr", has_text="qwen").locator("td").last).to_have_text("loaded")

        page.reload()
        expect_answers(page, 2)
        expect(page.locator("#model")).to_have_value("qwen")
        with page.expect_response("**/completions"):
            page.get_by_role("button", name="Regenerate").click()
        expect_answers(page, 2)
        assert sent[2] == sent[1]

        page.get_by_role("button", name="Edit").first.click()
        page.get_by_label("Edited message").fill("Ferry?")
        page.get_by_role("button", name="Send edit").click()
        expect_answers(page, 1)
        assert [message["content"] for message in sent[3]["messages"]] == ["Be brief.", "Ferry?"]
        expect(page.locator("#chats .title")).to_have_text(["Ferry?", "Tide?"])
        page.get_by_role("button", name="Tide?").click()
        expect_answers(page, 2)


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
