import os

import pytest

from workerd.linux.processes import usable_cpus


@pytest.mark.parametrize(
    ("limited", "quota", "cpus"),
    [
        ("", "150000", 2),
        ("system.slice", "300000", 3),
        ("system.slice/workerd.service", "20000", 1),
        ("system.slice/workerd.service", "max", 8),
        ("system.slice/other.service", "100000", 8),
    ],
)
def test_default_pool_keeps_within_any_quota_above_it(tmp_path, monkeypatch, limited, quota, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "own").write_text("0::/system.slice/workerd.service\n")
    (tmp_path / limited).mkdir(parents=True, exist_ok=True)
    (tmp_path / limited / "cpu.max").write_text(f"{quota} 100000\n")
    assert usable_cpus(str(tmp_path / "own"), str(tmp_path)) == cpus
