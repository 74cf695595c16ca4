"""Write measured figures into the manual and README, between their markers, and draw the chart."""

import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.loads.figure import met
from benchmarks.rows import page_table, table

DOCS = Path(__file__).parents[1] / "docs"
BULK, SINGLE, SHARED = "workerd, bulk files", "workerd, one file a job", "workerd, PostgreSQL"
UWSGI = "uWSGI spooler"  # the one peer that does not sync

FEATURES = {
    "plain": "Plain jobs",
    "ids": "With callers' ids, in random order",
    "priorities": "10 priorities",
    "100_queues": "100 queues",
    "unique": "A `unique` key each",
    "locks": "A `lock` key each",
    "100_locks": "100 `lock` keys, contended",
    "delayed": "Delayed",
    "replies": "With a reply",
    "printing": "Printing 10 lines",
    "retried": "Failing once, then retried",
    "slots": "In a queue with 2 slots",
    "on_crash_fail": "`on_crash: fail`",
    "1000_tasks": "1,000 tasks",
    "64_workers": "64 workers",
    "live_producer": "One file a job, dropped while the daemon drains",
    "300000_files": "One file a job, 300,000 waiting, until all are removed",
    "1kb": "1 KB in and out",
    "100kb": "100 KB in and out",
    "10mb": "10 MB in and out",
    "multi_10000": "10,000 children of a multi job",
    "multi_100000": "100,000 children",
    "chain": "A chain of `after`",
    "backlog_10000": "A backlog of 10,000",
    "backlog_1000000": "A backlog of 1,000,000",
    "beside_1000000_paused": "Beside 1,000,000 in a paused queue",
    "with_10000000_stored": "With 10,000,000 stored",
    "slow_sync": "Each fsync 5 ms slower",
}
# By part: a line for the table, with that part's figures in braces.
INTERFACES = {
    "http_api": """
        HTTP: single submits under wrk | {single_submits_per_s:,.0f}/s | 5,000/s
        HTTP: bulk submits | {bulk_submits_per_s:,.0f}/s | 50,000/s
        HTTP: slowest list request, 1,000,000 jobs | {slowest_list_request_ms:.0f} ms | 100 ms
        HTTP: slowest other page | {slowest_other_page_ms:.0f} ms | 100 ms
        HTTP: all requests of a search for rare text | {whole_search_for_rare_text_ms:.0f} ms |
        HTTP: submit and wait | {round_trip_ms:.1f} ms |
        ... beside 1,000 waiting clients | {round_trip_beside_1000_waiting_ms:.1f} ms | the same
    """,
    "clients": """
        `import workerd`, with the client | {import_with_client_ms:.0f} ms | 15 ms
        `workerd submit`, over a bare Python | {command_over_python_ms:.0f} ms | 50 ms
        `submit`, over a bare write, sync and rename | {submit_over_bare_percent:.0f}% | 25%
        `submit_many` | {submit_many_per_second:,.0f}/s | 100,000/s
    """,
    "features": """
        Checkpoints of one job | {checkpoints_per_s:,.0f}/s | 2,000/s
        A delayed job starts late by, at worst | {delay_late_ms:.0f} ms | 50 ms
        1,000 async jobs of 1 s | {thousand_naps_s:.1f} s | 3 s
        Jobs of 1 ms, over two bare loops | {1ms_jobs_share:.2f} | 0.9
        Jobs of 10 ms, over two bare loops | {10ms_jobs_share:.2f} | 0.98
        Commands, over `xargs -P2` | {commands_share:.2f} | 0.9
        Memory for each added worker | {added_worker_mib:.1f} MiB | 2.5 MiB
        Launch to first job, 1,000,000 stored | {first_job_1000000_stored_ms:.0f} ms |
        Jobs of 100 ms among instant ones, over two bare loops | {mixed_jobs_share:.2f} |
        Memory that the first scrape of `/metrics` adds | {first_scrape_mib:.0f} MiB |
        The master's memory, 1,000,000 queued | {master_with_1000000_queued_mib:.0f} MiB |
    """,
    "cluster": """
        PostgreSQL: pickup on another host, median | {file_pickup_ms_median:.1f} ms | 5 ms
        ... of a job enqueued by SQL | {sql_pickup_ms_median:.1f} ms | 5 ms
        PostgreSQL: a flood, empty store | {jobs_per_second:,.0f}/s |
        ... with {stored_rows:,} stored | {full_store_jobs_per_second:,.0f}/s | the same
        ... the server's CPU time for a job | {database_cpu_us_per_job:.0f} µs |
        ... the daemon's, with its workers | {daemon_cpu_us_per_job:.0f} µs |
        ... WAL for a job | {wal_bytes_per_job:.0f} bytes |
        ... disk for a job, with indexes | {stored_bytes_per_job:.0f} bytes |
        ... jobs in a commit | {jobs_per_commit:,.0f} |
        PostgreSQL: the server's CPU time for a lone job | {file_lone_job_database_cpu_ms:.1f} ms |
    """,
    "run_time_schedules": """
        Schedules put at run time, in one file | {puts_per_s:,.0f}/s |
        CPU with 100,000 of them, idle | {idle_cpu_percent:.1f}% | 0
        ... the master's memory | {idle_master_mb:.0f} MB |
        ... and metric series added | {series_added} | 0
        10,000 of them due at once, until all are stored | {due_at_once_stored_s:.2f} s | 1 s
    """,
    "schedules": """
        A tick starts late by, p99 | {one_schedule_late_p99_ms:.1f} ms | 10 ms
        ... of 1,000 every-second schedules | {thousand_schedules_late_p99_ms:.0f} ms |
        ... and ticks skipped | {thousand_schedules_skipped} | 0
        CPU with 10,000 daily schedules, idle | {idle_10000_daily_cpu_percent:.1f}% | 0
        Store, on days 3 and 30 of ticks | {day_3_store_mb:.0f}, {day_30_store_mb:.0f} MB | flat
        Memory, on those days | {day_3_memory_mb:.0f}, {day_30_memory_mb:.0f} MB | flat
    """,
    "builtins_speed": """
        backup's time over `zip -r`'s: source files | {backup_source_time_ratio:.2f} | 1
        ... 20,000 files of 1 KB | {backup_small_time_ratio:.2f} | 1
        clean's time over `find -delete`'s, 100,000 files | {clean_time_ratio:.2f} | 2
    """,
}


def peers(race: dict) -> str:
    def row(name: str, f: dict) -> str:
        times = [f"{race[ours]['jobs_per_s'] / f['jobs_per_s']:.2f}" for ours in (BULK, SINGLE)]
        return (
            f"{name} | {f['jobs_per_s']:,.0f} | {'' if 'workerd' in name else ' / '.join(times)} | "
            f"{f['pickup_p50_ms']:.2f} / {f['pickup_p99_ms']:.2f} | {f['memory_mib']:.0f} | "
            f"{f['first_job_ms']:.0f} | {f['wake_ups_per_s']:,.1f}"
        )

    heading = (
        "Runner | Jobs/s | workerd's ratio, bulk / single | Pickup p50 / p99, ms | Idle MiB | "
        "First job, ms | Idle wake-ups/s"
    )
    return table(heading, [row(name, figures) for name, figures in race.items()])


def headline(race: dict) -> str:
    ours, rate = race[BULK], race[BULK]["jobs_per_s"]
    syncing = {name: f for name, f in race.items() if "workerd" not in name and name != UWSGI}
    best = max(syncing, key=lambda name: syncing[name]["jobs_per_s"])
    text = (
        f"On 2 cores, with every job synced and its result stored, workerd runs "
        f"{round(rate, -3):,.0f} jobs a second from bulk files. That is "
        f"{rate / race[best]['jobs_per_s']:.1f} times {best}, the fastest peer that syncs, and "
        f"{rate / race['Celery']['jobs_per_s']:.0f} times Celery. With one file a job it runs "
        f"{round(race[SINGLE]['jobs_per_s'], -3):,.0f}. An idle daemon takes "
        f"{ours['memory_mib']:.0f} MiB, and starts a job in {ours['pickup_p50_ms']:.1f} ms."
    )
    return textwrap.fill(text, 100) + "\n"


def goals(race: dict, alone: dict) -> str:
    syncing = [f for name, f in race.items() if "workerd" not in name and name != UWSGI]
    ours, celery = race[BULK], race["Celery"]

    def speed(one: str, other: str) -> float:
        return race[one]["jobs_per_s"] / race[other]["jobs_per_s"]

    def pickup(key: str) -> float:
        return ours[key] / min(peer[key] for peer in syncing)

    stored = alone["first_job_1000000_stored_ms"]
    at_least = [
        ("Bulk files, over PgQueuer", speed(BULK, "PgQueuer"), 2),
        ("Bulk files, over uWSGI", speed(BULK, UWSGI), 1),
        ("One file a job, over PgQueuer", speed(SINGLE, "PgQueuer"), 1),
        ("On PostgreSQL, over PgQueuer", speed(SHARED, "PgQueuer"), 1),
        ("1 ms CPU jobs, over two bare loops", alone["1ms_jobs_share"], 0.9),
        ("10 ms CPU jobs, over two bare loops", alone["10ms_jobs_share"], 0.98),
        ("Commands, over `xargs -P2`", alone["commands_share"], 0.9),
        (
            "Each fsync 5 ms slower, over plain",
            alone["slow_sync_per_s"] / alone["plain_per_s"],
            0.5,
        ),
    ]
    at_most = [
        ("Pickup p50, over the best peer that syncs", pickup("pickup_p50_ms"), 0.75),
        ("Pickup p99, over the best peer that syncs", pickup("pickup_p99_ms"), 0.75),
        ("Idle memory, over Celery's with Redis", ours["memory_mib"] / celery["memory_mib"], 0.5),
        ("MiB for each added worker", alone["added_worker_mib"], 2.5),
        ("Launch to first job, over Celery's", ours["first_job_ms"] / celery["first_job_ms"], 0.5),
        ("... with 1,000,000 stored", stored / celery["first_job_ms"], 0.5),
    ]
    rows = [f"{t} | {v:.3g} | at least {g} | {met(v >= g)}" for t, v, g in at_least]
    rows += [f"{t} | {v:.3g} | at most {g} | {met(v <= g)}" for t, v, g in at_most]
    return table("Measure | Result | Goal | Met", rows)


def features(alone: dict) -> str:
    rates = {text: alone[f"{key}_per_s"] for key, text in FEATURES.items()}
    return table("Work | Jobs/s", [f"{text} | {rate:,.0f}" for text, rate in rates.items()])


def interfaces(*parts: dict) -> str:
    texts = zip(INTERFACES.values(), parts, strict=True)
    lines = [text.format(**figures).strip() for text, figures in texts]
    return page_table("Measure | Result | Goal", "\n".join(lines).splitlines())


def machine(alone: dict) -> str:
    rows = [
        f"The system calls that claim, read and remove one file | {alone['file_calls_us']:.0f} µs",
        f"Creating and renaming one file, for its producer | {alone['file_drop_us']:.0f} µs",
        f"One write and fsync | {alone['fsync_us']:.0f} µs",
    ]
    return table("On this machine | Takes", rows)


def draw(race: dict) -> None:
    names = sorted(race, key=lambda name: race[name]["jobs_per_s"])
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "workerd"}
    figure, axes = plt.subplots(figsize=(8, 4), layout="tight")
    bars = axes.barh(
        [f"{name} (no fsync)" if name == UWSGI else name for name in names],
        [race[name]["jobs_per_s"] for name in names],
        color=["#2563eb" if "workerd" in name else "#9ca3af" for name in names],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=4)
    axes.set_title("Jobs a second on 2 workers, intake included", loc="left")
    axes.margins(x=0.12)
    axes.xaxis.set_visible(False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


_TABULAR_PARTS = ("limits", "rivals", "shortcuts", "languages", "workflows", "conditions")
# By marker in a page: what makes its table, and from which parts.
TABLES = {
    "peers": (peers, ["race"]),
    "headline": (headline, ["race"]),
    "machine": (machine, ["features"]),
    "features": (features, ["features"]),
    "interfaces": (interfaces, list(INTERFACES)),
    **{part: (str, [part]) for part in _TABULAR_PARTS},
}


def write(figures: dict) -> list[str]:
    """Returns the tables that stay as they were, since a part of theirs is not in `figures`."""
    kept = []

    def rewrite(marked: re.Match) -> str:
        make, parts = TABLES[marked[1]]
        if not figures.keys() >= set(parts):
            kept.append(marked[1])
            return marked[0]
        text = make(*(figures[part] for part in parts))
        return f"<!-- {marked[1]} -->\n\n{text}\n<!-- end -->"

    for page in (DOCS / "performance.md", DOCS.parent / "README.md"):
        page.write_text(re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", rewrite, page.read_text()))
    if "race" in figures:
        draw(figures["race"])
    return kept
