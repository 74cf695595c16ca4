import pytest

import workerd


@pytest.fixture(autouse=True)
def no_default_client(monkeypatch):
    monkeypatch.setattr(workerd.Client, "default", None)
    for name in ("WORKERD_URL", "WORKERD_SPOOL", "WORKERD_CONFIG", "WORKERD_TOKEN"):
        monkeypatch.delenv(name, raising=False)
