from contextlib import closing

import pytest

from tests.notify_rig import Mailbox, Webhook


@pytest.fixture
def mailbox(site):
    made = Mailbox(site.folder)
    site.base["notify"] = made.settings
    return made


@pytest.fixture
def webhook(site, mailbox):
    with closing(Webhook()) as made:
        (site.folder / "notify.urls").write_text(f"# on call\n{made.url}\n")
        mailbox.settings["urls_file"] = "notify.urls"
        yield made
