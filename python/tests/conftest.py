import os

import pytest
from collector import Collector
from otlp_files import read_spans

import tailsight


class Recording:
    def __init__(self, path):
        self.path = path

    def everything(self):
        assert tailsight.flush(30)
        return read_spans(self.path)

    def spans(self):
        """Without the pauses, which a busy machine adds at will."""
        return [span for span in self.everything() if "tailsight.pause" not in span.attributes]

    def named(self, name):
        return [span for span in self.everything() if span.name == name]

    def one(self, name):
        [span] = self.named(name)
        return span

    def tree(self):
        """Each span as `parent > name`."""
        spans = self.spans()
        names = {(span.trace, span.id): span.name for span in spans}
        return [f"{names.get((span.trace, span.parent), '')} > {span.name}" for span in spans]


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    yield
    tailsight.shutdown()


@pytest.fixture
def recording(tmp_path):
    path = tmp_path / "traces.jsonl"
    tailsight.configure(service="test", to=path)
    return Recording(path)


@pytest.fixture
def collector():
    with Collector() as running:
        yield running
        running.release()
        tailsight.shutdown()
