import os

import pytest

from workerd.linux.cpus import usable_cpus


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


@pytest.mark.parametrize(
    ("limited", "quota", "cpus"),
    [("", 250_000, 3), ("docker/abc", 50_000, 1), ("docker/abc", -1, 8), ("docker/xyz", 1000, 8)],
)
def test_default_pool_keeps_within_a_version_1_quota(tmp_path, monkeypatch, limited, quota, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "own").write_text("5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n")
    folder = tmp_path / "cpu,cpuacct" / limited
    folder.mkdir(parents=True)
    (folder / "cpu.cfs_quota_us").write_text(f"{quota}\n")
    (folder / "cpu.cfs_period_us").write_text("100000\n")
    assert usable_cpus(str(tmp_path / "own"), str(tmp_path)) == cpus
