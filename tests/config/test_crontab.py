import os
import pwd
import subprocess

import pytest

from workerd.config import crontab_pools
from workerd.config.crontab import read_crontab
from workerd.config.crontab_catalog import Target, Translation
from workerd.config.environment import task_environment
from workerd.config.load import load_catalog
from workerd.core.errors import UsageError
from workerd.core.placeholders import fill
from workerd.core.pools import pools_of


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.setattr(crontab_pools, "READ_BY_CRON", [f"{tmp_path}/environment"])

    def translate(text, system=None):
        target = Target(
            name="cron", owner=pwd.getpwuid(os.geteuid()).pw_name, env_folder=str(tmp_path)
        )
        translation = Translation(read_crontab(text, "tab", system), "tab", target)
        (tmp_path / "workerd.yaml").write_text(translation.catalog())
        return load_catalog(str(tmp_path / "workerd.yaml")), translation

    return translate


def runs(catalog):
    for schedule in catalog.schedules.values():
        task = catalog.tasks[schedule.job["task"]]
        pool = pools_of(catalog)[task.pool]
        env = task_environment(catalog, pool) | task.env
        command, cwd = fill(task.command, None, False), task.cwd or pool.cwd
        yield subprocess.run(command, env=env, cwd=cwd, input="", text=True, capture_output=True)


def outputs(catalog):
    return [each.stdout for each in runs(catalog)]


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


def test_each_user_gets_a_pool(imported):
    catalog, _ = imported("@daily root /bin/a\n@daily daemon /bin/b\n@daily root /bin/c\n")
    pools = [catalog.pools[catalog.tasks[name].pool] for name in "abc"]
    assert [(pool.user, pool.size.min) for pool in pools] == [
        ("root", 0),
        ("daemon", 0),
        ("root", 0),
    ]
    assert len(catalog.pools) == 2


def test_secrets_are_only_in_files_that_others_cannot_read(imported, tmp_path):
    value = r"""s3cret "q" 'q' \\n $HOME # é\\"""
    (tmp_path / (taken := f"cron-{pwd.getpwuid(os.geteuid()).pw_name}.env")).write_text("mine")
    catalog, translation = imported(
        f"#KEY=s3cret\nexport OLD=s3cret\nKEY={value}\n@daily printenv KEY\n"
        "@daily PGPASSWORD='s3cret two' printenv PGPASSWORD\n",
        system=False,
    )
    assert outputs(catalog) == [f"{value}\n", "s3cret two\n"]
    assert "s3cret" not in translation.catalog() + str(translation.notes)
    assert (tmp_path / taken).read_text() == "mine"
    files = [file for pool in catalog.pools.values() for file in pool.env_file]
    assert [os.stat(file).st_mode & 0o777 for file in files] == [0o600, 0o600]


def test_environment_of_the_system_is_read_and_gives_way_as_in_cron(imported, tmp_path):
    (tmp_path / "environment").write_text('PATH="/nowhere"\nPROXY=there\nexport KEY=system\n')
    catalog, _ = imported("KEY=own\n@daily echo $PATH $PROXY $KEY\n", system=False)
    assert outputs(catalog) == ["/usr/bin:/bin there own\n"]


def test_each_mailto_reaches_its_own_lines(imported):
    catalog, _ = imported(
        "MAILFROM=cron@localhost\nMAILTO=ops, ann@localhost\n@daily /bin/a\n"
        'MAILTO=dba\n@daily /bin/b\nMAILTO=""\n@daily /bin/c\n'
    )
    assert catalog.notify.mail == ["ops", "ann@localhost"]
    assert catalog.notify.sender == "cron@localhost"
    tasks = [catalog.tasks[name] for name in "abc"]
    assert [(task.mail, task.notify) for task in tasks] == [
        ([], True),
        (["dba"], True),
        ([], False),
    ]


@pytest.mark.parametrize(
    ("command", "status", "output"),
    [
        ("[ -x /none ] && echo ran", 0, ""),
        ("test -d / && command -v none >/dev/null 2>&1 && echo 'a; b' | cat", 0, ""),
        ("[ $(echo 1 | cat) = 2 ] && if true; then echo ran; fi", 0, ""),
        ("test -x /none && { echo a; echo b; }", 0, ""),
        ("[ -d / ] && echo ran && exit 3", 3, "ran\n"),
        ("[ -x /none ] && echo ran || echo other", 0, "other\n"),
        ("[ -x /none ] && echo ran; echo always", 0, "always\n"),
        ("cd /none && echo ran", 2, ""),
    ],
)
def test_guard_that_finds_nothing_to_do_is_no_failure(imported, command, status, output):
    [run] = runs(imported(f"@daily {command}\n", system=False)[0])
    assert (bool(run.returncode), run.stdout) == (bool(status), output)


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
@pytest.mark.parametrize(
    ("command", "fails", "output"),
    [
        ("no-such-dump | gzip >/dev/null", True, ""),
        ("cat /none | cat && echo 'old backups removed'", True, ""),
        ("cat - /none | cat%rows", True, "rows\n"),
        ("echo rows | cat", False, "rows\n"),
        ("yes | head -1", False, "y\n"),
        ("grep none /dev/null | wc -l", False, "0\n"),
    ],
)
def test_pipeline_fails_when_its_work_does(imported, shell, command, fails, output):
    [run] = runs(imported(f"SHELL={shell}\n@daily {command}\n", system=False)[0])
    assert (bool(run.returncode), run.stdout) == (fails, output)


def test_pipeline_keeps_the_echo_of_its_shell(imported):
    line = r"echo 'a\tb' | cat"
    expected = subprocess.check_output(["/bin/sh", "-c", line], text=True)
    assert outputs(imported(f"@daily {line}\n", system=False)[0]) == [expected]


def test_line_that_starts_a_service_is_left_out_with_its_unit(imported):
    catalog, translation = imported('@reboot daemon nohup /bin/chat "$HOME" 5\\% >log 2>&1 &', True)
    unit = [each.strip() for each in translation.notes]
    assert r'ExecStart=/bin/sh -c "/bin/chat \"$$HOME\" 5%% >log 2>&1"' in unit
    assert "User=daemon" in unit and translation.left_out == 1 and not catalog.schedules


@pytest.mark.parametrize(
    ("timing", "meanings"),
    [
        ("-5 4 * * *", ["5 4 * * *"]),
        ("-@daily", ["@daily"]),
        ("10~12 ~1 * * *", [f"{m} {h} * * *" for m in (10, 11, 12) for h in (0, 1)]),
        ("~/3 * * * *", ["0-59/3 * * * *", "1-59/3 * * * *", "2-59/3 * * * *"]),
        ("0 9 14W * *", ["0 9 14W * *"]),
        ("*/5 * * * * *", ["*/5 * * * *"]),
        ("*/2 0 9 * * mon-fri *", ["*/2 0 9 * * mon-fri"]),
    ],
)
def test_other_crons_timing_keeps_its_meaning(imported, timing, meanings):
    assert imported(f"{timing} /bin/a")[0].schedules["a"].cron in meanings


def test_percent_is_plain_text_for_supercronic(imported):
    catalog, _ = imported("* * * * * * * echo 5%\n@daily date -ud @0 +%Y\n", system=False)
    assert outputs(catalog) == ["5%\n", "1970\n"]


def test_word_that_may_be_a_user_or_a_program_is_not_guessed(imported):
    with pytest.raises(UsageError, match=r'tab:1: .*"shop-app".*--system.*--user'):
        imported("@daily shop-app report\n")


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("MAILTO=|cat\n@daily /bin/a", "tab:2: MAILTO: |cat is no plain address"),
        ("@daily /bin/a --password=x", "tab:1: the command seems to hold a secret"),
        ("@daily flock -n /x /bin/a", "tab:1: flock -n fails while"),
        ("@daily /bin/a | grep -v b", "tab:1: only the last command of this pipeline"),
        ("@reboot /bin/a", "tab:1: if this runs until the host stops"),
        ("@reboot screen -dmS bot /bin/a", "tab:1: left out: it starts a service"),
        ("@daily /bin/a &", "nobody is told of failures"),
        ("@daily no-such-user cd / && /bin/a", 'tab:1: left out: there is no user "no-such-user"'),
        ("0 0 1 1 * 2031 /bin/a", "tab:1: left out: a schedule has no year"),
        ("0 0 9 * * 1-5 /bin/a", 'tab:1: left out: the last of 6 time fields is a year, not "1-5"'),
        ("50~10 * * * * /bin/a", 'tab:1: left out: "50~10" must rise'),
        ("TZ=UTC\n@daily /bin/a", "tab:2: TZ reaches commands only"),
        ("0 0 31 2 * /bin/a", 'tab:1: left out: "0 0 31 2 *" names a date that never comes'),
        ("0 0 * * /bin/a b", 'tab:1: left out: "/BIN/A" is not a valid day of the week'),
        ("* * * * * * root cd / && /bin/a", "tab:1: left out: it has more than five time fields"),
        ("@daily", "tab:1: left out: there is no command"),
        ("export A=b", "tab:1: left out: it is not NAME=value"),
        ("CRON_TZ=Mars\n@daily /bin/a", "tab:2: left out: CRON_TZ: unknown time zone"),
    ],
)
def test_what_does_not_carry_over_is_named(imported, line, note):
    catalog, translation = imported(line)
    assert any(each.startswith(note) for each in translation.notes)
    assert len(catalog.schedules) == ("left out" not in note)
