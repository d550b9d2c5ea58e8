import gzip
import os
import subprocess
import sys
import time

import pytest

from fluidjax import data
from fluidjax.errors import FormatError, UnsupportedError
from tests.data.helpers import MEMORY, STREAM, column, desc, reader_threads, slot, write

# Fills a block, and then hangs in a stage of a pipeline that has written down its process id.
HANGING = (
    "yes 1 7 | head -n 400000; sh -c 'echo $$ > {0}.new; mv {0}.new {0}; exec sleep 600' | cat"
)


def piped(command, files, feed=STREAM, **options):
    return data.create_feed(desc(feed, slot("x"), pipe_command=command), files, **options)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid_file):
    try:
        os.kill(pid := int(pid_file.read_text()), 0)
        with open(f"/proc/{pid}/stat") as status:  # An orphan lingers until init reaps it.
            return status.read().rpartition(") ")[2].startswith("Z")
    except ProcessLookupError:
        return True
    except FileNotFoundError:
        return False


def test_the_command_sees_unpacked_text_without_a_bom(tmp_path):
    path = write(tmp_path, gzip.compress("\ufeff5\n6\n".encode()), "it's a $name.gz")
    assert column(piped("sed 's/^/1 /'", path), "x") == [[5], [6]]


def test_a_command_may_stop_reading(tmp_path):
    path = write(tmp_path, "1 5\n" * 500_000)
    assert column(piped("cat | head -n 2", path), "x") == [[5], [5]]


@pytest.mark.parametrize("feed", [STREAM, MEMORY])
@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("printf '1 5\\n2 6'; echo out of luck >&2; exit 3", "status 3: out of luck"),
        ("false | cat", "status 1"),
        ("no-such-command", "status 127: .*no-such-command"),
    ],
)
def test_a_failing_command(tmp_path, feed, command, complaint):
    with pytest.raises(
        FormatError, match=rf"part\.txt: the pipe command .* failed with {complaint}"
    ):
        list(piped(command, write(tmp_path, "1 5\n"), feed))


@pytest.mark.parametrize("command", ["cat", "cat -"])
@pytest.mark.parametrize("content", [gzip.compress(b"1 5\n" * 99)[:-9], b"1 5\n"])
def test_a_damaged_archive(tmp_path, command, content):
    with pytest.raises(FormatError, match=r"part\.gz: cannot read the file"):
        list(piped(command, write(tmp_path, content, "part.gz")))


def test_files_that_cannot_be_read_are_refused_at_once(tmp_path):
    with pytest.raises(FormatError, match="absent: no such file"):
        piped("cat", [write(tmp_path, "1 5"), tmp_path / "absent"])
    with pytest.raises(FormatError, match="found a folder"):
        piped("cat", tmp_path)
    with pytest.raises(UnsupportedError, match="HDFS"):
        piped("cat", "hdfs:/part")


def test_files_are_read_at_once_and_yielded_in_order(tmp_path):
    # The first file's command cannot finish until the second's has run.
    flag = tmp_path / "flag"
    command = (
        f"read x; [ $x = 2 ] && touch {flag}; until [ -e {flag} ]; do sleep .01; done; echo 1 $x"
    )
    files = [write(tmp_path, f"{number}\n", f"{number}.txt") for number in (1, 2, 3)]
    assert column(piped(command, files, threads=2), "x") == [[1], [2], [3]]


@pytest.mark.parametrize("prefetch", [0, 2, 10**6])
def test_leaving_a_loop_stops_threads_and_children(tmp_path, prefetch):
    pid_file = tmp_path / "pid"
    feed = piped(HANGING.format(pid_file), write(tmp_path, ""))
    feed.desc.batch_size = 100_000
    for _ in feed.batches(prefetch=prefetch):
        wait_until(pid_file.exists)
        break
    assert not reader_threads()
    wait_until(lambda: has_ended(pid_file))


@pytest.mark.parametrize("released", [True, False])
def test_abandoning_a_preload_stops_it(tmp_path, released):
    pid_file = tmp_path / "pid"
    feeds = [piped(HANGING.format(pid_file), write(tmp_path, ""), MEMORY)]
    feeds[0].preload()
    wait_until(pid_file.exists)
    feeds[0].release() if released else feeds.clear()
    assert not reader_threads()
    wait_until(lambda: has_ended(pid_file))


def test_exiting_in_the_middle_of_a_pass_stops_children(tmp_path):
    pid_file = tmp_path / "pid"
    text = str(desc(STREAM, slot("x"), pipe_command=HANGING.format(pid_file)))
    script = f"""if True:
        import os, time
        from fluidjax import data
        batches = iter(data.create_feed(data.parse_desc({text!r}), os.devnull))
        next(batches)
        while not os.path.exists({str(pid_file)!r}):
            time.sleep(0.01)
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    wait_until(lambda: has_ended(pid_file))
