import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.notify_rig import SmtpServer
from tests.rig import until
from workerd.config.load import load_catalog
from workerd.core.alerts import Message
from workerd.core.errors import CatalogError
from workerd.notify.urls import read_urls


def test_message_outlives_the_daemon_and_goes_again_only_where_it_did_not_arrive(
    site, mailbox, webhook
):
    webhook.status = 503
    site.start().run("boom", "@channel <!here> nightly@2027\nBcc: eve@localhost\r\n\x1b[2J")
    mail = mailbox.wait("boom failed")
    [waiting] = until(lambda: [each for each in site.json("notify")["messages"] if each["error"]])
    assert "notify.urls:2 (json)" in waiting["error"] and "503" in waiting["error"]
    site.stop()
    webhook.status = 200
    site.start()
    until(lambda: not site.json("notify")["messages"])
    [message] = webhook.taken
    assert len(mailbox.mails()) == 1 and "s3cret" not in site.log()
    assert message["title"] == mail["Subject"] and message["type"] == "failure"
    assert mail["Bcc"] is None and "\n    Bcc: eve@localhost\n    \\x1b[2J" in mail.get_content()
    assert "@channel" not in message["message"] and "nightly@2027" in message["message"]


def test_chat_gets_no_more_than_it_takes_and_no_mention(webhook, tmp_path):
    (tmp_path / "urls").write_text(f"mmost://127.0.0.1:{webhook.server_port}/{'a' * 26}")
    [chat], _ = read_urls(str(tmp_path / "urls"))
    chat.send(Message("dump failed", "<!here> @all <@U1> " + "rows\n" * 2000, 0))
    [text] = [each["text"] for each in webhook.taken]
    assert text.startswith("dump failed") and "rows" in text and len(text) <= 4000
    assert not re.search("<!|@all|@U1", text)


def test_smtp_server_gets_the_text_as_it_is(tmp_path):
    body = "The end of its log:\n\n    <b>größer</b> &amp; *more*"
    with closing(SmtpServer()) as server:
        (tmp_path / "urls").write_text(server.url)
        [smtp], _ = read_urls(str(tmp_path / "urls"))
        smtp.send(Message("dump failed", body, 0))
    [mail] = server.taken
    assert (mail["Subject"], mail["To"]) == ("dump failed", "ops@example.org")
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().splitlines() == body.splitlines()


def test_failure_that_was_not_yet_told_outlives_a_kill(site, mailbox):
    site.start(notify={**mailbox.settings, "gather": "1s"}).run("boom")
    site.kill(everything=True)
    site.start()
    assert "it broke" in mailbox.body("1 job of boom failed")


def test_test_message_needs_no_daemon_and_names_the_destination_that_failed(site, mailbox, webhook):
    (mailbox.folder / "down").touch()
    done = site.configure().cli("notify", "--test", status=1)
    assert re.search(r"mail to ops@localhost: .* status 75: the queue is full", done.stderr)
    assert "notify.urls:2 (json)" in done.stdout and len(webhook.taken) == 1


def test_check_names_a_missing_sendmail_and_a_bad_url_without_showing_it(site):
    (site.folder / "notify.urls").write_text("\nhttp://127.0.0.1:1/s3cret\n")
    site.configure(notify={"mail": "ops", "sendmail": "none", "urls_file": "notify.urls"})
    problems = site.cli("check", status=2).stderr
    assert "there is no program" in problems and "notify.urls:2: " in problems
    assert "s3cret" not in problems


def test_urls_saved_on_windows_are_read(tmp_path):
    file = tmp_path / "urls"
    text = "json://127.0.0.1:1/a  # on call\n\n json://127.0.0.1:1/b\n"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    urls, problems = read_urls(str(file))
    assert [url.name for url in urls] == [f"{file}:1 (json)", f"{file}:3 (json)"] and not problems


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("notify: {events: [failed]}", "say who is told"),
        ("notify: {mail: [-oQ/tmp]}", "write plain addresses"),
        ('notify: {mail: "a@b, c@d"}', "in a list"),
        ("notify: {mail: [a], events: [faild]}", 'did you mean "failed"'),
        ("include: [more.yaml]\nnotify: {mail: [b]}", "notify.mail: it is also set at"),
    ],
)
def test_mistake_in_notify_is_named(tmp_path, text, problem):
    (tmp_path / "more.yaml").write_text("notify: {mail: [a]}\n")
    (tmp_path / "workerd.yaml").write_text(f"tasks: {{}}\n{text}\n")
    with pytest.raises(CatalogError, match=problem):
        load_catalog(f"{tmp_path}/workerd.yaml")


def test_included_file_adds_to_notify(tmp_path):
    (tmp_path / "more.yaml").write_text("notify: {mail: [a]}\n")
    (tmp_path / "workerd.yaml").write_text("include: [more.yaml]\nnotify: {urls_file: /urls}\n")
    notify = load_catalog(f"{tmp_path}/workerd.yaml").notify
    assert (notify.mail, notify.urls_file) == (["a"], "/urls")


def test_catalog_in_the_manual_is_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    (tmp_path / "workerd.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    assert load_catalog(f"{tmp_path}/workerd.yaml").schedules["nightly"].expect_success_within
