"""Packing and extracting, against Python's tarfile and the system's tar."""

import errno
import io
import os
import socket
import subprocess
import tarfile
import tracemalloc

import pytest

from plugins import archives
from resman.client import Job, Progress
from resman.client.archives import Archive, BrokenArchiveError, FileChangedError, extract, read_members
from resman.client.archives.packing import BLOCK_BYTES
from resman.client.fetched import Arrival, Ledger
from tests.support.trees import THEN, describe, make_tree


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target"


def member(name, kind=tarfile.REGTYPE, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(content), THEN
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def link(name, to, kind=tarfile.SYMTYPE):
    return member(name, kind, linkname=str(to))


def folder(name, mode=0o755):
    return member(name, tarfile.DIRTYPE, mode=mode)


def unpack(target, *members, **options):
    """The paths that were left out."""
    progress = Progress()
    extract(read_members([*members, bytes(1024)]), target, progress, **options)
    return [each.path for each in progress.skipped]


def contents(target):
    return {str(path.relative_to(target)): path.read_bytes() for path in target.rglob("*") if path.is_file()}


@pytest.mark.parametrize("piece", [1 << 20, 511])
def test_a_tree_comes_back_the_same(tmp_path, target, piece):
    tree, sent, got = make_tree(tmp_path / "tree"), Progress(), Progress()
    archive = Archive([(tree, "in/here")], sent)
    data = b"".join(archive)
    assert data == b"".join(archive)
    for _ in range(2):  # the second time over what is there
        got.rewind((0, 0, 0))
        pieces = (data[at : at + piece] for at in range(0, len(data), piece))
        extract(read_members(pieces), target, got, top="in/here")
        assert describe(target) == describe(tree)
        assert got == sent == Progress(files=9, size=archive.measure())


@pytest.mark.parametrize("dialect", ["pax", "gnu"])
def test_the_system_s_tar_agrees(tmp_path, target, dialect):
    tree = make_tree(tmp_path / "tree")
    (tree / os.fsdecode(b"latin-\xe9")).hardlink_to(tree / "run.sh")
    subprocess.run(["tar", "-xpC", tmp_path], input=b"".join(Archive([(tree, "ours")], Progress())), check=True)
    assert describe(tmp_path / "ours") == describe(tree)
    theirs = subprocess.check_output(["tar", "-cC", tmp_path, f"--format={dialect}", "tree"])
    for _ in range(2):
        assert unpack(target, theirs, top="tree") == []
        assert describe(target) == describe(tree)
    assert (target / "run.sh").stat().st_nlink == 2


def test_an_empty_folder_is_an_empty_archive(tmp_path, target):
    assert unpack(target, b"".join(Archive([(tmp_path, "")], Progress()))) == []
    assert describe(target) == {}


def test_only_the_link_that_the_user_named_is_followed(tmp_path):
    (tmp_path / "alias").symlink_to(make_tree(tmp_path / "tree"))
    with tarfile.open(fileobj=io.BytesIO(b"".join(Archive([(tmp_path / "alias", "")], Progress())))) as tar:
        assert set(tar.getnames()) == set(describe(tmp_path / "tree"))
        assert tar.getmember("far").linkname == "/etc/passwd"


def test_what_cannot_be_sent_is_named_and_the_rest_is_sent(tmp_path, target, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    (tmp_path / "file").write_bytes(b"x")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    progress = Progress()
    unpack(target, b"".join(Archive([(".", ""), ("absent", "absent")], progress)))
    assert contents(target) == {"file": b"x"}
    assert [str(each) for each in progress.skipped] == [
        "'./pipe': It is a named pipe",
        "'./socket': It is a socket",
        "'absent': No such file or directory",
    ]


@pytest.mark.parametrize(
    "top", ["d/" * (archives.MAX_DEPTH - 2) + "d", (("d" * 99 + "/") * 40)[: archives.MAX_PATH_BYTES - 2]], ids=len
)
def test_a_path_that_the_server_would_refuse_is_left_out(tmp_path, top):
    (tmp_path / "a/b").mkdir(parents=True)
    progress = Progress()
    taken = archives.checked(archives.read(Archive([(tmp_path, top)], progress)))
    assert [entry.path for entry, _ in taken] == [top, f"{top}/a"]
    assert [each.path for each in progress.skipped] == [str(tmp_path / "a/b")]


@pytest.mark.parametrize(("size", "arrives"), [(BLOCK_BYTES, False), (9 * BLOCK_BYTES, True)])
def test_a_file_that_changes_is_never_padded(tmp_path, target, size, arrives):
    (tmp_path / "log").write_bytes(b"x" * 3 * BLOCK_BYTES)
    (tmp_path / "other").write_bytes(b"y")
    progress = Progress()
    archive = Archive([(tmp_path, "")], progress)
    blocks = iter(archive)
    first = next(blocks)
    os.truncate(tmp_path / "log", size)
    if arrives:
        unpack(target, first, *blocks)
        assert contents(target) == {"log": b"x" * 3 * BLOCK_BYTES, "other": b"y"}
        return
    with pytest.raises(FileChangedError):
        list(blocks)
    unpack(target, *archive)
    assert contents(target) == {"other": b"y"}
    assert [(each.path, each.reason) for each in progress.skipped] == [
        (str(tmp_path / "log"), "It shrank while it was being sent")
    ]


def test_nothing_is_written_outside_the_target(tmp_path, target):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"mine")
    target.mkdir()
    (target / "old").symlink_to(outside)
    (target / "old-file").symlink_to(outside / "file")
    before = describe(outside), outside.stat().st_mode
    refused = {
        "out/../../outside/file": member("out/../../outside/file"),
        str(outside / "file"): member(str(outside / "file")),
        "outer/file": member("outer/file"),
        "out/new/file": link("out/new", outside) + member("out/new/file"),
        "out/old": folder("out/old", 0o700) + member("out/old/file"),
        "out/hard": link("out/hard", "out/new/file", tarfile.LNKTYPE),
        "out/harder": link("out/harder", "../outside/file", tarfile.LNKTYPE),
        "out/device": member("out/device", tarfile.CHRTYPE),
        "out/n\u00fcl\0": member("out/n\u00fcl\0"),
        "out": link("out", outside),
    }
    assert unpack(target, member("out/old-file", content=b"theirs"), *refused.values(), top="out") == list(refused)
    assert (describe(outside), outside.stat().st_mode) == before
    assert sorted(path.name for path in target.iterdir()) == ["new", "old", "old-file"]
    assert (target / "old-file").read_bytes() == b"theirs"


def test_a_folder_and_a_file_do_not_replace_each_other(target):
    unpack(target, member("a/kept", content=b"1"), member("b", content=b"2"))
    assert unpack(target, member("a"), folder("b"), member("b/c"), member("d", content=b"3")) == ["a", "b"]
    assert contents(target) == {"a/kept": b"1", "b": b"2", "d": b"3"}


def test_when_nothing_may_be_replaced_only_what_differs_is_named(target):
    same = member("same", content=b"1"), link("link", "same")
    unpack(target, *same, member("edited", content=b"1"), link("moved", "a"))
    others = member("edited", content=b"2"), link("moved", "b"), member("new")
    keeping = Arrival(Ledger(target, is_blank=True), target, Job.model_construct(id=1), "keep", lambda *_: True)
    assert unpack(target, *same, *others, placement=keeping) == ["edited", "moved"]
    assert contents(target) == {"same": b"1", "link": b"1", "edited": b"1", "new": b""}


def test_modes_give_others_no_power_and_an_existing_target_keeps_its_own(target):
    members = folder("top", 0o777), member("top/a", mode=0o6777)
    unpack(target, *members, top="top", adopts_top=True)
    assert [path.stat().st_mode & 0o7777 for path in (target, target / "a")] == [0o775, 0o775]
    target.chmod(0o700)
    unpack(target, *members, top="top")
    assert target.stat().st_mode & 0o7777 == 0o700


def test_a_folder_is_never_more_open_than_at_the_end_and_keeps_passing_on_its_group(target):
    (target / "team").mkdir(parents=True)
    (target / "team").chmod(0o2775)
    meanwhile = []

    def blocks():
        yield folder("team", 0o550)
        meanwhile.append((target / "team").stat().st_mode & 0o7777)
        yield member("team/a") + bytes(1024)

    extract(read_members(blocks()), target, Progress())
    assert [*meanwhile, (target / "team").stat().st_mode & 0o7777] == [0o2750, 0o2550]


def test_a_folder_keeps_its_time_and_mode_when_its_children_come_later(target):
    unpack(target, folder("a", 0o500), member("a.txt"), member("a/b"))
    assert describe(target)["a"] == ("dr-x------", THEN, None)


def test_a_file_that_the_server_takes_back_does_not_arrive(target):
    unpack(target, member("a", content=b"old"))
    taken_back = member("a", tarfile.FIFOTYPE, pax_headers={"RESMAN.error": "it shrank"})
    assert unpack(target, member("a", content=b"ne\0"), taken_back, member("b")) == ["a"]
    assert contents(target) == {"a": b"old", "b": b""}


def test_a_stream_that_breaks_off_anywhere_leaves_only_whole_files(tmp_path):
    files = {"a": b"1" * 700, "\u00e9/b": b"2" * 512}
    data = b"".join(member(name, content=content) for name, content in files.items())
    for end in range(0, len(data) + 512, 128):
        with pytest.raises(BrokenArchiveError):
            extract(read_members([(data + bytes(512))[:end]]), tmp_path / str(end), Progress())
        assert contents(tmp_path / str(end)).items() <= files.items()


@pytest.mark.parametrize("damage", [b"x" * 512, member("a", pax_headers={"comment": "x" * 2**21})], ids=len)
def test_a_damaged_header_is_not_the_end(target, damage):
    with pytest.raises(BrokenArchiveError):
        unpack(target, member("first"), damage)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interruption_or_a_full_disk_ends_the_copy_and_leaves_nothing(target, error):
    def blocks():
        yield member("a", content=bytes(2000))[:1000]
        raise error

    with pytest.raises(type(error)):
        extract(read_members(blocks()), target, Progress())
    assert describe(target) == {}


def test_memory_does_not_grow_with_the_number_of_members():
    header = member("a")
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_members([header] * 2000 + [bytes(1024)])) == 2000
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()
