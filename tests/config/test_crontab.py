import subprocess

import pytest

from workerd.config.crontab import read_crontab
from workerd.config.crontab_catalog import Translation
from workerd.config.load import load_catalog
from workerd.core.errors import UsageError
from workerd.core.placeholders import fill


@pytest.fixture
def imported(tmp_path):
    def translate(text, system=None):
        translation = Translation(read_crontab(text, "tab", system), "tab")
        (tmp_path / "workerd.yaml").write_text(translation.catalog())
        return load_catalog(str(tmp_path / "workerd.yaml")), translation

    return translate


def outputs(catalog):
    tasks = [catalog.tasks[schedule.job["task"]] for schedule in catalog.schedules.values()]
    return [
        subprocess.check_output(
            fill(task.command, None, False), env=task.env, cwd=task.cwd, input="", text=True
        )
        for task in tasks
    ]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (r"date -ud @0 +\%Y-\%m", "1970-01\n"),
        ("cat%one%%two", "one\n\ntwo\n"),
        (r"cat %it's 100\% $HOME \n%", "it's 100% $HOME \\n\n"),
        (r"printf '\%s\n' 'a\\b' # a comment to the shell", "a\\b\n"),
        ("echo gone >/dev/null 2>&1; echo kept 2>&1 | tr a-z A-Z", "KEPT\n"),
        ("x=1; echo ${x} {x} {{x}} {} | awk '{print}'", "1 {x} {{x}} {}\n"),
        ("echo 'a: b' \"é\t#\" on", "a: b é\t# on\n"),
    ],
)
def test_command_does_what_it_does_under_cron(imported, command, output):
    assert outputs(imported(f"* * * * * {command}\n", system=False)[0]) == [output]


def test_variable_reaches_only_later_lines_and_is_not_expanded(imported, tmp_path):
    show = '@daily echo "$A|$B|$PATH|$PWD"\n'
    catalog, _ = imported(
        f"HOME={tmp_path}\n{show}A = ' x '\nB=$HOME/b # c\nPATH=/bin\n{show}B=0755\nA=\n{show}"
    )
    assert outputs(catalog) == [
        f"||/usr/bin:/bin|{tmp_path}\n",
        f" x |$HOME/b # c|/bin|{tmp_path}\n",
        f"|0755|/bin|{tmp_path}\n",
    ]


def test_job_waits_for_what_it_sends_to_the_background(imported, tmp_path):
    catalog, _ = imported(f"HOME={tmp_path}\n@reboot sh -c 'sleep 0.2; touch done' >log 2>&1 &\n")
    outputs(catalog)
    assert (tmp_path / "done").exists()


def test_timing_keeps_its_meaning(imported):
    catalog, _ = imported(
        "@reboot /bin/a\nCRON_TZ=Asia/Tokyo\nRANDOM_DELAY=5\n */5\t09 * *  mon /bin/a\n"
    )
    assert [
        (name, each.cron, each.timezone, each.jitter) for name, each in catalog.schedules.items()
    ] == [
        ("a", "@reboot", "", 0),
        ("a-2", "*/5 09 * * mon", "Asia/Tokyo", 300),
    ]


def test_comments_stay_above_their_tasks(imported):
    _, translation = imported("# first\n@daily /bin/a\n\n#second\n@daily /bin/b\n# last\n")
    text = translation.catalog()
    places = [text.index(part) for part in ("# first", " a:", "#second", " b:", "# last")]
    assert places == sorted(places)


def test_crontab_of_only_comments_gives_an_empty_catalog(imported):
    assert imported("# nothing yet\n")[0].schedules == {}


def test_line_of_another_user_does_not_run_as_the_daemons(imported):
    catalog, _ = imported("@daily root /bin/a\n@daily daemon /bin/b\n")
    assert catalog.tasks["a"].command == ["/bin/sh", "-c", "/bin/a"]
    assert catalog.tasks["b"].command[2:] == ["-u", "daemon", "--", "/bin/sh", "-c", "/bin/b"]


def test_word_that_may_be_a_user_or_a_program_is_not_guessed(imported):
    with pytest.raises(UsageError, match=r'tab:1: .*"shop-app".*--system.*--user'):
        imported("@daily shop-app report\n")


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("MAILTO=ops\n@daily /bin/a", "tab:2: MAILTO=ops does not carry over"),
        ("@daily /bin/a &", "tab:1: a job lasts until what its & started"),
        ("TZ=UTC\n@daily /bin/a", "tab:2: TZ reaches commands only"),
        ("0 0 31 2 * /bin/a", 'tab:1: left out: "0 0 31 2 *" names a date that never comes'),
        ("0 0 * * /bin/a b", 'tab:1: left out: "/BIN/A" is not a valid day of the week'),
        ("* * * * * * /bin/a", "tab:1: left out: it has more than five time fields"),
        ("@daily", "tab:1: left out: there is no command"),
        ("export A=b", "tab:1: left out: it is not NAME=value"),
        ("CRON_TZ=Mars\n@daily /bin/a", "tab:2: left out: CRON_TZ: unknown time zone"),
    ],
)
def test_what_does_not_carry_over_is_named(imported, line, note):
    catalog, translation = imported(line)
    assert any(each.startswith(note) for each in translation.notes)
    assert len(catalog.schedules) == ("left out" not in note)
