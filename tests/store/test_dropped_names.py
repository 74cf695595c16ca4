"""What is stored may outlive its name in the catalog."""


def test_a_paused_queue_that_a_deploy_removes_keeps_its_gauges_and_can_be_resumed(site):
    site.start(queues={"letters": {"slots": 1}}).cli("pause", "letters")
    id = site.wait(site.submit("echo", queue="letters"), "queued")["id"]
    site.configure().cli("reload")
    for gauge in ("depth", "paused"):
        assert site.metric(f"workerd_queue_{gauge}", queue="letters") == 1
    assert site.metric("workerd_jobs", queue="letters", state="queued") == 1
    site.cli("resume", "letters")
    assert site.wait(id)["state"] == "succeeded"
    assert "unknown queue" in site.cli("resume", "parcels", status=2).stderr
