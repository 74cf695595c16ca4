"""The statements that begin a transaction. What they set lasts only until its end."""

from workerd.store.db.postgres.names import TAKE_LOCK

LONGEST_TURN = 300  # seconds; a frozen holder of the lock is evicted much sooner: see `leases`
LONGEST_READ = 30


def _setting(**values: object) -> str:
    each = (f"set_config('{name}', '{value}', true)" for name, value in values.items())
    return f"SELECT {', '.join(each)}"


_KEEP_GENERATION = """
    SELECT set_config('workerd.generation', number::text, true),
        set_config('workerd.generation_of_line', of_line::text, true)
    FROM generation
"""
READING = [
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    _setting(
        search_path="workerd",
        jit="off",
        statement_timeout=f"{LONGEST_READ}s",
        idle_in_transaction_session_timeout="60s",
    ),
    _KEEP_GENERATION,
]
# Every statement of a writer has an index made for it. A plan that is made while a table is small
# must go on using that index when the table has grown, with or without statistics.
_WRITER_SETTINGS = _setting(
    search_path="workerd",
    jit="off",
    plan_cache_mode="force_generic_plan",
    enable_seqscan="off",
    enable_bitmapscan="off",
    enable_hashjoin="off",
    enable_mergejoin="off",
    enable_sort="off",
    max_parallel_workers_per_gather=0,
    statement_timeout=0,
    lock_timeout=0,
    idle_in_transaction_session_timeout=f"{LONGEST_TURN}s",
)
_DURABLE_COMMIT = """
    CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
"""
# A backend that waits for the lock then ends with its client. Not every system can do that.
_WATCH_CLIENT = """
    CASE WHEN strpos(version(), '-linux') > 0
    THEN set_config('client_connection_check_interval', '2s', true) END
"""
WRITING = [
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    f"{_WRITER_SETTINGS}, {_DURABLE_COMMIT}, {_WATCH_CLIENT}",
    TAKE_LOCK,
    _KEEP_GENERATION,
]
