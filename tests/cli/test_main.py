"""A command that is stopped, or cannot write, leaves the old output, one line and no litter."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SCORE = [sys.executable, "-c", "from fts_batch.cli import main; main()", "score", "index"]


@pytest.fixture(autouse=True)
def _files(run):
    Path("docs.csv").write_text("docno,text\na,oak\n")
    Path("pairs.csv").write_text("query,docno,n\n" + "".join(f"oak,a,{n}\n" for n in range(5000)))
    run("index docs.csv --fields text --out index")
    run("score index pairs.csv")
    Path("out").mkdir()


def left():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_while_writing(run, sign, code):
    Path("out/a.csv").write_text("old")
    os.mkfifo("endless.csv")
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    child = subprocess.Popen([*SCORE, "endless.csv", "-o", "out/a.csv"], stderr=subprocess.PIPE, preexec_fn=default)
    with child, Path("endless.csv").open("wb", 0) as pipe:
        pipe.write(b"query,docno\n")
        while not any(path.stat().st_size for path in Path("out").glob(".*")):
            pipe.write(b"oak,a\n" * 100_000)
        child.send_signal(sign)
        time.sleep(0.1)
        pipe.close()
        message = child.communicate()[1]
    assert child.returncode == code
    if sign == signal.SIGKILL:
        assert len(left()) == 2
        run("score index gone.csv -o out/a.csv", 1)
    else:
        assert len(message.splitlines()) == 1
    assert left() == {"a.csv": b"old"}


@pytest.mark.parametrize(
    ("name", "unbuffered"),
    [("a.csv", ""), ("a.jsonl.gz", ""), ("a.parquet", ""), ("a.feather", ""), (None, ""), (None, "1")],
)
def test_no_room_to_write(monkeypatch, name, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Under the limit, Python would leave truncated byte code.

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    Path("out", name or "other").write_text("old")
    with Path("stdout").open("wb") as stdout:
        line = [*SCORE, "pairs.csv", *(["-o", f"out/{name}"] if name else [])]
        result = subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, text=True, preexec_fn=limit)
    outcome = f"out/{name} is left as it was" if name else "the output is cut short"
    assert (result.returncode, result.stderr) == (1, f"Error: [Errno 27] File too large; {outcome}.\n")
    assert left() == {name or "other": b"old"}


def test_words_in_place_of_a_file_of_queries_get_the_option_for_them(run, shop):
    run("index docs.csv -o i --fields title")
    assert "put --text before them" in run("search i 'oak elm'", 1).stderr


def test_the_list_of_commands_loads_no_heavy_library():
    code = "import sys; from fts_batch.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"search", "evaluate"} <= set(words)
    assert not {"numba", "numpy", "pandas", "pyarrow"} & set(words)
