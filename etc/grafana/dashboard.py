"""Print the Grafana dashboard. `make dashboard` writes it to workerd.json."""

from collections.abc import Iterator
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as look
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = look.DataSourceRef(type_val="prometheus", uid="${datasource}")
QUEUE, TASK, CALLBACK = 'queue=~"$queue"', 'task=~"$task"', 'task="workerd.callback"'
POOL = 'pool=~"$pool"'
FAILED = 'outcome=~"failed|timeout|crash"'
JUDGED = 'outcome=~"succeeded|failed|timeout|crash"'


def series(name: str, *matchers: str) -> str:
    return "workerd_" + name + "{" + ", ".join(['instance=~"$instance"', *matchers]) + "}"


def rate(name: str, *matchers: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series(name, *matchers)}[$__rate_interval]))"


def count(name: str, *matchers: str, by: str = "") -> str:
    """For rare events, which read better as a number than as a rate."""
    return f"sum by ({by}) (increase({series(name, *matchers)}[$__rate_interval]))"


def once_a_store(gauge: str, *labels: str) -> str:
    """Every host of a shared store exports its gauges, and a sum must not count each of them."""
    own = ", ".join(["store", *labels])
    return f"max by ({own}) ({gauge} * ignoring ({own}) group_left (store) workerd_store_info)"


def queues(name: str, combine: str = "sum", by: str = "queue") -> str:
    return f"{combine} by ({by}) ({once_a_store(series(f'queue_{name}', QUEUE), 'queue')})"


def jobs(*matchers: str, by: str = "") -> str:
    return f"sum by ({by}) ({once_a_store(series('jobs', *matchers), 'queue', 'state')})"


def schedules(gauge: str) -> str:
    return once_a_store(gauge, "schedule")


def quantile(share: float, name: str, matcher: str, by: str = "le") -> str:
    return f"histogram_quantile({share}, {rate(f'{name}_seconds_bucket', matcher, by=by)})"


def percentiles(name: str, matcher: str) -> dict[str, str]:
    return {f"p{rank}": quantile(rank / 100, name, matcher) for rank in (50, 95, 99)}


def failure_ratio(by: str = "") -> str:
    failed, all_ = (rate("attempts_total", TASK, outcomes, by=by) for outcomes in (FAILED, JUDGED))
    return f"{failed} / ({all_} > 0)"


def query(expression: str, number: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).ref_id(chr(ord("A") + number))


def number(title: str, unit: str, expression: str, red_from: float | None = None) -> Any:
    steps = [model.Threshold(color="text" if red_from is None else "green")]
    if red_from is not None:
        steps.append(model.Threshold(value=red_from, color="red"))
    return (
        stat.Panel()
        .title(title)
        .unit(unit)
        .span(4)
        .height(4)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .with_target(query(expression).instant())
    )


def graph(title: str, unit: str, lines: dict[str, str], note: str = "") -> Any:
    """`lines` has the queries, by their legends."""
    legend = common.VizLegendOptions().show_legend(True).placement(look.LegendPlacement.BOTTOM)
    panel = timeseries.Panel().title(title).description(note).unit(unit).span(8).height(8)
    for place, (name, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, place).legend_format(name))
    return (
        panel.min(0)
        .fill_opacity(10)
        .legend(legend.display_mode(look.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(look.TooltipDisplayMode.MULTI))
    )


def overview() -> Iterator[Any]:
    yield number("Parts out of order", "short", f"sum(1 - {series('healthy')})", red_from=1)
    busy = series("workers", 'state="busy"')
    share = f"sum({busy}) / clamp_min(sum({series('workers_target')}), 1)"  # pools may be empty
    yield number("Workers busy", "percentunit", share)
    yield number("Attempts", "ops", rate("attempts_total", TASK))
    yield number("Failing", "percentunit", failure_ratio(), red_from=0.1).no_value("idle")
    yield number("Jobs due", "short", queues("depth", by=""))
    yield number("Longest wait", "s", queues("oldest_seconds", "max", by=""), red_from=300)


def tasks() -> Iterator[Any]:
    yield graph("Throughput", "ops", {"{{task}}": rate("attempts_total", TASK, by="task")})
    yield graph(
        "Attempts by outcome",
        "ops",
        {"{{outcome}}": rate("attempts_total", TASK, by="outcome")},
        "A retry is one more attempt. A long job yields at the end of each slice.",
    )
    yield graph(
        "Failure ratio",
        "percentunit",
        {"{{task}}": failure_ratio(by="task")},
        "Attempts that failed, timed out or crashed, whether or not a retry followed.",
    )
    yield graph("Task latency", "s", percentiles("task_duration", TASK))
    slowest = quantile(0.95, "task_duration", TASK, by="le, task")
    yield graph("Task latency, p95 by task", "s", {"{{task}}": slowest})
    buckets = query(count("task_duration_seconds_bucket", TASK, by="le"))
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges")
    yield (
        heatmap.Panel()
        .title("Task latency heatmap")
        .span(8)
        .height(8)
        .calculate(False)
        .color(colours.steps(64).exponent(0.5).fill("dark-orange"))
        .y_axis(heatmap.YAxisConfig().unit("s"))
        .with_target(buckets.format(PromQueryFormat.HEATMAP).legend_format("{{le}}"))
    )


def queue_panels() -> Iterator[Any]:
    yield graph("Depth", "short", {"{{queue}}": queues("depth")}, "Due, and not yet started.")
    yield graph("Oldest job", "s", {"{{queue}}": queues("oldest_seconds", "max")})
    yield graph("Wait time", "s", percentiles("task_wait", QUEUE), "From due to started.")
    slots = {
        "{{queue}} in use": queues("slots_in_use"),
        "{{queue}} limit": queues("slots") + " > 0",
    }
    yield graph("Slots", "short", slots)
    yield graph("Paused", "bool_yes_no", {"{{queue}}": queues("paused", "max")})
    yield graph(
        "Jobs by state",
        "short",
        {"{{state}}": jobs(QUEUE, 'state!="succeeded"', by="state")},
        "A job between retries is scheduled. Ended jobs count until retention removes them.",
    )


def workers() -> Iterator[Any]:
    pool = {
        "{{state}}": f"sum by (state) ({series('workers')})",
        "target": f"sum({series('workers_target')})",
    }
    yield graph("Workers", "short", pool)
    restarts = count("worker_restarts_total", by="reason")
    yield graph("Workers replaced", "short", {"{{reason}}": restarts})
    yield graph(
        "Memory",
        "bytes",
        {"{{process}} on {{instance}}": series("memory_bytes")},
        "Resident memory. Pages that workers share are counted once for each.",
    )


def pool_panels() -> Iterator[Any]:
    def by_pool(name: str, *matchers: str, combine: str = "sum") -> str:
        return f"{combine} by (pool) ({series(f'pool_{name}', POOL, *matchers)})"

    workers = {
        "{{pool}} busy": by_pool("workers", 'state="busy"'),
        "{{pool}} size": by_pool("size"),
    }
    note = "Workers for async jobs, and those that finish on old code, come on top of the size."
    yield graph("Busy workers by pool", "short", workers, note).span(12)
    yield graph("Memory by pool", "bytes", {"{{pool}}": by_pool("memory_bytes")}).span(12)
    restarts = count("pool_worker_restarts_total", POOL, by="pool, reason")
    lines = {"{{pool}}: {{reason}}": f"{restarts} > 0"}
    yield graph("Workers replaced, by pool", "short", lines).span(12).no_value("none")
    healthy = {"{{pool}}": by_pool("healthy", combine="min")}
    yield graph("Pools that can run all their tasks", "bool_yes_no", healthy).span(12)
    failing = {"{{pool}}": by_pool("failing", combine="max")}
    yield graph("Jobs keep timing out or crashing", "bool_yes_no", failing).span(12)
    stalled = {"{{queue}}": f"max by (queue) ({series('queue_stalled', QUEUE)})"}
    yield graph("Jobs do not start, though a worker is free", "bool_yes_no", stalled).span(12)


def schedule_panels() -> Iterator[Any]:
    since = f"(time() - ({series('schedule_last_success_timestamp_seconds')} > 0))"
    yield graph("Time since a schedule succeeded", "s", {"{{schedule}}": schedules(since)})
    late = f"clamp_min(time() - ({series('schedule_next_due_timestamp_seconds')} > 0), 0)"
    yield graph("Schedules overdue", "s", {"{{schedule}}": schedules(late)})
    states = {
        "{{schedule}} " + state: schedules(series(f"schedule_{state}"))
        for state in ("failing", "paused")
    }
    yield graph("Schedules failing or paused", "bool_yes_no", states)
    skipped = count("schedule_skipped_ticks_total", by="schedule, reason")
    yield graph("Ticks skipped", "short", {"{{schedule}}: {{reason}}": skipped})
    yield graph("Callbacks", "ops", {"{{outcome}}": rate("attempts_total", CALLBACK, by="outcome")})
    owed = jobs('queue="workerd.callbacks"', 'state=~"queued|scheduled|failed"', by="state")
    yield graph(
        "Callbacks not delivered",
        "short",
        {"{{state}}": owed},
        "Scheduled ones wait for another try. Failed ones have had their last.",
    )


def hosts() -> Iterator[Any]:
    yield graph("Health", "bool_yes_no", {"{{part}}": f"min by (part) ({series('healthy')})"})
    for title, name in (("Rejected files", "spool_rejected"), ("Log lines lost", "log_lines_lost")):
        yield graph(title, "short", {"{{instance}}": count(f"{name}_total", by="instance")})
    yield graph("Store size", "bytes", {"{{store}}": once_a_store(series("store_bytes"))}).span(12)
    free = {"{{folder}} on {{instance}}": series("disk_free_bytes")}
    yield graph("Free disk space", "bytes", free).span(12)


def variable(label: str, metric: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values({metric}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def build() -> str:
    board = (
        dashboard.Dashboard("workerd")
        .uid("workerd")
        .tags(["workerd"])
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable("instance", "workerd_workers_target"))
        .with_variable(variable("queue", series("queue_depth")))
        .with_variable(variable("pool", series("pool_size")))
        .with_variable(variable("task", series("attempts_total")))
    )
    rows = {
        "Now": overview,
        "Tasks": tasks,
        "Queues": queue_panels,
        "Workers": workers,
        "Pools": pool_panels,
        "Schedules and callbacks": schedule_panels,
        "Hosts and stores": hosts,
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels():
            board.with_panel(panel.datasource(SOURCE))
    built = board.build()
    for id, panel in enumerate(built.panels, 1):
        panel.id_val = id
    return JSONEncoder(sort_keys=True, indent=1).encode(built)


if __name__ == "__main__":
    print(build())
