def test_variables_reach_tasks_as_utf8_whatever_the_daemons_locale(site):
    (site.folder / "app.env").write_text("FILED=Café\n", encoding="utf-8")
    tasks = {"show": {"command": ["printenv", "FILED", "STATED"]}}
    site.configure(tasks, env_file="app.env", env={"STATED": "Zoë"})
    site.start(env={"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"})
    assert site.run("show")["result"].split() == ["Café", "Zoë"]
