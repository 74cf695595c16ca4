"""The catalog: the one definition that loading, checking and the reference page come from.

A field's annotation holds its parser, if it needs one, and its description.
A field with no description is filled in by the loader and cannot be written in YAML.
"""

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Struct, field

from workerd.core.parsing import values

MB = 1 << 20
DEFAULT_QUEUE = "default"
DEFAULT_POOL = "default"
OWN_POOL = "workerd"  # runs the built-ins and sends the callbacks
CALLBACK_TASK = "workerd.callback"
CALLBACK_QUEUE = "workerd.callbacks"
HOOK_TASK = "workerd.on_failure"  # runs the app's hooks of that name: see `hook_task`
PATH = object()  # marks text that is resolved against the catalog's folder
OR_OFF = object()  # marks a setting that `false` turns off, which leaves it empty

Path = Annotated[str, PATH]
Duration = Annotated[float, values.duration]
Period = Annotated[float, values.positive_duration]
Size = Annotated[int, values.size]
Count = Annotated[int, values.count]
Positive = Annotated[int, values.positive]
Address = Annotated[str, values.address]

if TYPE_CHECKING:
    Builtin = str
else:  # listed, not imported: the master loads no task code. The store itself runs `multi`.
    _files = sorted(os.listdir(f"{os.path.dirname(__file__)}/../builtins/tasks"))
    _names = [file.removesuffix(".py") for file in _files if re.fullmatch(r"[a-z]\w*\.py", file)]
    Builtin = Literal["", *_names, "multi"]


def _address_or_off(value: object) -> str:
    return "" if str(value).lower() in ("false", "no", "off") else values.address(value)


def _url_prefix(value: object) -> str:
    parts = [part for part in str(value).strip().split("/") if part]
    if not all(re.fullmatch(r"[\w~-][\w.~-]*", part, re.ASCII) for part in parts):
        raise ValueError("write only a path, of letters, digits and . _ ~ -, such as /workerd")
    return "".join(f"/{part}" for part in parts)


def mail_address(value: object) -> str:
    if not re.fullmatch(r"\w[\w.+=%'-]*(@[\w.-]+)?", text := str(value).strip(), re.ASCII):
        raise ValueError("write plain addresses or user names in a list: [ops@example.org, root]")
    return text


MailAddress = Annotated[str, mail_address]


class Task(Struct, kw_only=True):
    call: Annotated[str, "`module:name` of a callable, or a name for the pool's `worker`"] = ""
    command: Annotated[list[str], "An argument list; `{name}` stands for a job's argument"] = []
    builtin: Annotated[Builtin, "A built-in task"] = ""
    args: Annotated[dict[str, Any], "Fixed arguments; a job that gives one is rejected"] = {}
    queue: Annotated[str, "The queue of jobs that name none"] = DEFAULT_QUEUE
    fixed_queue: Annotated[bool, "Reject a job that names another queue"] = False
    lock: Annotated[str, "A key for all of its jobs: those that share it run one at a time"] = ""
    submit: Annotated[bool, "With `false`, only schedules and operators may start it"] = True
    pool: Annotated[str, "The pool whose workers run it"] = DEFAULT_POOL
    priority: Annotated[int, "The priority of jobs that give none"] = 0
    timeout: Annotated[Period, "How long one attempt may run"] = 3600
    retries: Annotated[Count, "Further attempts after an error or a timeout"] = 0
    retry_on: Annotated[
        list[str], "The only exceptions that are retried, such as `OSError` or `httpx:HTTPError`"
    ] = []
    backoff: Annotated[Duration, "The wait before the first retry; it doubles, with jitter"] = 10
    max_backoff: Annotated[
        Duration | None, "The longest wait; default: 1h, or 16 times `backoff` if that is more"
    ] = None
    on_crash: Annotated[
        Literal["rerun", "fail"], "`rerun` gives up after 3 crashes; `fail` never starts twice"
    ] = "rerun"
    on_failure: Annotated[str, "A task that is run with the record of each failed job"] = ""
    notify: Annotated[bool, "With `false`, nobody is told about it or its schedules"] = True
    mail: Annotated[list[MailAddress], "Who gets mail about it, in place of `notify.mail`"] = []
    concurrency: Annotated[Positive, "Jobs of an async task that one worker runs at once"] = 1
    slice: Annotated[Period | None, "How long a turn lasts before a checkpoint ends it"] = None
    result: Annotated[Literal["text", "json", "none"], "What a command's stdout holds"] = "text"
    allow_options: Annotated[bool, "Let a job's value start a command's argument with `-`"] = False
    interpreters: Annotated[
        dict[str, list[str]], "For `script`: what runs a file, by its ending, as in `{php: [php]}`"
    ] = {}
    roots: Annotated[list[Path], "Folders that paths given to a built-in must lie in"] = []
    env: Annotated[dict[str, str], "Environment variables, over the pool's"] = {}
    cwd: Annotated[Path, "The working folder; default: the pool's"] = ""
    hosts: Annotated[list[str], "With several hosts: the only ones that run this task"] = []
    stated: list[str] = []  # the keys that were written, which win over a decorator's
    defaulted: list[str] = []  # those that it has from `defaults`, over which a decorator's win
    place: str = ""  # FILE:LINE


class TenantLimits(Struct, kw_only=True):
    slots: Annotated[Positive | None, "How many of one tenant's jobs may run at once"] = None
    rate: Annotated[float | None, values.rate, "How many of them may start: `5/s`"] = None


class Queue(Struct, kw_only=True):
    slots: Annotated[Positive | None, "How many of its jobs may run at once"] = None
    rate: Annotated[float | None, values.rate, "How many may start, evenly spaced: `10/s`"] = None
    per_tenant: Annotated[TenantLimits, "Limits for each tenant, over all hosts"] = field(
        default_factory=TenantLimits
    )


class Schedule(Struct, kw_only=True):
    cron: Annotated[str, "Five fields, six with seconds first, or a name such as `@daily`"] = ""
    every: Annotated[Period | None, "A fixed interval, in place of `cron`"] = None
    timezone: Annotated[str, "The zone that `cron` is read in; default: the catalog's"] = ""
    jitter: Annotated[Duration, "Start each tick up to this much later"] = 0
    missed: Annotated[
        Literal["run_once", "skip", "run_all"], "What becomes of ticks that passed while down"
    ] = "run_once"
    max_missed: Annotated[Positive, "The most ticks that `run_all` makes up"] = 100
    overlap: Annotated[
        Literal["skip", "queue", "allow"], "What a tick does while the last one has not ended"
    ] = "skip"
    expect_success_within: Annotated[
        Period | None, "Raise an alert when no job of it has succeeded for this long"
    ] = None
    each_host: Annotated[bool, "With several hosts: tick on every one"] = False
    job: dict[str, Any] = {}  # every other key: the fields of the job that a tick makes
    place: str = ""


class PoolSize(Struct, kw_only=True):
    min: Annotated[Count, "Workers kept when idle; it may be 0"] = 1
    max: Annotated[Positive, "Workers while jobs wait"]


class Pool(Struct, kw_only=True):
    size: Annotated[
        Positive | PoolSize | None, "Workers, or `{min, max}`; default: the usable CPUs"
    ] = None
    idle_timeout: Annotated[Period, "How long a worker above `min` may sit idle"] = 30
    max_jobs: Annotated[Positive | None, "Replace a worker after this many jobs"] = None
    max_memory: Annotated[Size | None, "Replace a worker that a job leaves above this size"] = None
    memory_limit: Annotated[Size | None, "Fail a job whose processes together pass this"] = None
    stop_timeout: Annotated[Duration, "How long a stop waits for running jobs"] = 60
    start_timeout: Annotated[Period, "How long importing the task code may take"] = 60
    queues: Annotated[list[str], "With several hosts: the only queues this one serves"] = []
    worker: Annotated[list[str], "A program that runs its `call` tasks, in place of Python"] = []
    preload: Annotated[bool, "Import the app once, before the fork, to share its memory"] = False
    path: Annotated[list[Path], "Where task modules are imported from; default: the catalog's"] = []
    virtualenv: Annotated[Path, "The environment whose Python it runs; default: the catalog's"] = ""
    discover: Annotated[list[str], "Modules or packages to find this pool's tasks in"] = []
    env: Annotated[dict[str, str], "Environment variables, over the catalog's"] = {}
    env_file: Annotated[list[Path], "Files of `NAME=value` lines, in place of the catalog's"] = []
    cwd: Annotated[Path, "The working folder of its tasks; default: the catalog's"] = ""
    user: Annotated[str, "The Unix user that it runs as; default: the daemon's"] = ""
    umask: Annotated[int, values.umask, "The umask that each job starts with"] = 0o022
    nice: Annotated[int, values.niceness, "How far its jobs yield the CPU to others: 0 to 19"] = 0
    pass_env: list[str] = []
    stated: list[str] = []


class Log(Struct, kw_only=True):
    file: Annotated[Path, "Default: stderr, or `workerd.log` in `state` when detached"] = ""
    level: Annotated[Literal["debug", "info", "warning", "error"], "The least level shown"] = "info"
    format: Annotated[Literal["text", "json"], "The form of a line"] = "text"
    output: Annotated[bool, "Also log each line that a job prints, marked with the job"] = False


class Notify(Struct, kw_only=True):
    mail: Annotated[list[MailAddress], "Who gets mail, through `sendmail`"] = []
    urls_file: Annotated[Path, "A file of Apprise URLs, one a line: chat, SMTP, webhooks"] = ""
    events: Annotated[
        list[Literal["failed", "missed", "rejected", "unhealthy"]], "What is told; default: all"
    ] = field(default_factory=lambda: ["failed", "missed", "rejected", "unhealthy"])
    gather: Annotated[Period, "How long a message waits for more of its kind"] = 10
    repeat: Annotated[Period, "How often the count of what keeps happening is sent"] = 3600
    args: Annotated[bool, "Put a failed job's arguments in the message"] = False
    sender: Annotated[MailAddress, "The address that mail is from; default: the daemon's user"] = ""
    sendmail: Annotated[Path, "The program that takes mail"] = "/usr/sbin/sendmail"
    stated: list[str] = []
    place: str = ""


class Metrics(Struct, kw_only=True):
    listen: Annotated[
        str, _address_or_off, "Where `/metrics` and `/healthz` are served; `false` for nowhere"
    ] = "127.0.0.1:9939"


class Http(Struct, kw_only=True):
    listen: Annotated[Address, "`HOST:PORT` or `unix:PATH`"] = "127.0.0.1:3939"
    token_file: Annotated[Path, "A file of tokens, one a line"] = ""
    certificate: Annotated[Path, "A PEM certificate chain, for TLS"] = ""
    private_key: Annotated[Path, "The certificate's key"] = ""
    prefix: Annotated[str, _url_prefix, "The path that a proxy passes on, such as `/workerd`"] = ""
    max_body: Annotated[Size, "The largest request body"] = 16 * MB
    client_timeout: Annotated[
        Period, "How long a client may take over a request's head, its body or the answer"
    ] = 75


class Retention(Struct, kw_only=True):
    succeeded: Annotated[Duration, "How long a succeeded job is kept, with its output"] = 86400
    failed: Annotated[Duration, "The same for failed, cancelled and expired jobs"] = 30 * 86400
    replies: Annotated[Duration, "How long a file stays in `replies/`"] = 86400
    rejected: Annotated[Duration, "How long a file stays in `rejected/`"] = 30 * 86400


class Outbound(Struct, kw_only=True):
    allow: Annotated[list[str], "Hosts that are not public but may be reached"] = []
    secret_file: Annotated[Path, "The key that signs callbacks"] = ""


class Limits(Struct, kw_only=True):
    job: Annotated[Size, "The largest job"] = 16 * MB
    result: Annotated[Size, "The largest result, checkpoint, step value or signal"] = 16 * MB
    children: Annotated[Positive, "The most children of a multi job, with theirs"] = 100_000
    gathered: Annotated[
        Size, "The most of a multi job's records, or of the values of a job's steps"
    ] = 64 * MB
    steps: Annotated[Positive, "The most steps of one job, and the most signals"] = 100_000
    file: Annotated[Size, "The largest job file"] = 1024 * MB
    nesting: Annotated[Positive, "The deepest nesting of arguments and results"] = 100
    output: Annotated[Size, "Output kept for an attempt: its head and its tail"] = MB

    @property
    def handed_on(self) -> int:
        """The most bytes of results that are handed to another job."""
        return max(self.job, self.result)


class Catalog(Struct, kw_only=True):
    spool: Annotated[
        Path, OR_OFF, "Where callers drop jobs; with `store`, `false` makes a host that has none"
    ] = "spool"
    submitters: Annotated[str, "A Unix group that may drop jobs and read their replies"] = ""
    operators: Annotated[str, "A Unix group that may read, reload, pause, retry and cancel"] = ""
    share_replies: Annotated[bool, "Let every submitter read every reply"] = False
    state: Annotated[Path, "The job store, pid file and control socket"] = "state"
    store: Annotated[str, "A `postgresql://` URL; default: SQLite in `state`"] = ""
    lease: Annotated[Period, "With `store`: how long a host that is silent keeps its jobs"] = 12
    host: Annotated[str, "This daemon's name in records; default: the host name"] = ""
    path: Annotated[list[Path], "Where task modules are imported from"] = []
    virtualenv: Annotated[Path, "The app's environment, whose Python the workers run"] = ""
    include: Annotated[list[Path], "Patterns of files with more tasks, queues and schedules"] = []
    env: Annotated[dict[str, str], "Environment variables of every task"] = {}
    env_file: Annotated[list[Path], "Files of `NAME=value` lines, under `env`"] = []
    pass_env: Annotated[list[str], "Names or patterns of the daemon's variables to hand on"] = []
    user: Annotated[str, "The user to become when started as root"] = ""
    timezone: Annotated[str, "The zone of schedules; default: the host's"] = ""
    discover: Annotated[
        list[str], "Modules or packages with tasks; `*.tasks` for Django's apps"
    ] = []
    log: Annotated[Log, "The daemon's log"] = field(default_factory=Log)
    pool: Annotated[Pool, "The default pool of workers"] = field(default_factory=Pool)
    pools: Annotated[dict[str, Pool], "More pools by name, each with its own workers and code"] = {}
    metrics: Annotated[Metrics, "The Prometheus endpoint"] = field(default_factory=Metrics)
    http: Annotated[Http | None, "The HTTP API and dashboard; off unless present"] = None
    notify: Annotated[Notify | None, "Who is told when something is wrong"] = None
    retention: Annotated[Retention, "How long what has ended is kept"] = field(
        default_factory=Retention
    )
    outbound: Annotated[Outbound, "What grab and callbacks may reach"] = field(
        default_factory=Outbound
    )
    limits: Annotated[Limits, "Sizes past which input is refused"] = field(default_factory=Limits)
    queues: Annotated[dict[str, Queue], "Queues by name; `default` always exists"] = {}
    defaults: Annotated[Task, "Keys of a task, for every task that does not state them"] = field(
        default_factory=Task
    )
    tasks: Annotated[dict[str, Task], "What a job may run, by name"] = {}
    schedules: Annotated[dict[str, Schedule], "Recurring jobs, by name"] = {}
    lanes: dict[str, str] = {}  # by task, unless it is "": see `store/jobs/ready_queue.py`
    file: str = ""
    files: dict[str, str] = {}  # for the spawner: all that were read, each with its version
    folder: str = ""


def offered_tasks(catalog: Catalog) -> dict[str, Task]:
    """Without those whose jobs only workerd makes."""
    return {
        name: task
        for name, task in catalog.tasks.items()
        if name != CALLBACK_TASK and not name.startswith(HOOK_TASK)
    }
