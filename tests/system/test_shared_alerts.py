from tests.notify_rig import Mailbox
from tests.rig import until


def test_hosts_count_one_alert_together_and_send_each_message_once(hosts, tmp_path):
    mailbox = Mailbox(tmp_path)
    base = {"queues": {"a": {}, "b": {}}, "notify": mailbox.settings}
    a, b = (hosts(name, **base).start(pool={"queues": [name]}) for name in "ab")
    for queue in "ab":
        a.run("evaluate", "raise OSError", queue=queue)
    mailbox.wait("of evaluate failed")
    b.wait(b.submit("evaluate", "pass", queue="b", id="good"))
    mailbox.wait("works again, after 2 jobs failed")
    until(lambda: not a.json("notify")["messages"])
    assert len(mailbox.subjects()) == 2
