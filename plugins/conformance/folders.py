"""Tests of folders as archives. A plugin that keeps the defaults of `Workspaces` gets only the first ones."""

import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import pytest

from plugins import archives
from plugins.archives import BadArchiveError, Entry, Kind
from plugins.archives.members import SHRANK
from plugins.conformance.harness import Harness, eventually
from plugins.errors import MustWaitError, RefusedError
from plugins.workspaces import LinkError, NoSuchFileError, Workspaces

Tree = dict[str, tuple[Entry, bytes]]
THEN = 1_000_000_000
AWKWARD_NAMES = ("-rf", " two  words ", "a\nb", "end\n", "'\"\\", "*", "$(x)", "..a", ".b", "日本", "\udcff", "n" * 255)


def file(path: str, content: bytes = b"", mode: int = 0o644) -> tuple[Entry, bytes]:
    return Entry(path, Kind.FILE, len(content), mode, THEN), content


def folder(path: str, mode: int = 0o755) -> tuple[Entry, bytes]:
    return Entry(path, Kind.FOLDER, 0, mode, THEN), b""


def link(path: str, target: str) -> tuple[Entry, bytes]:
    return Entry(path, Kind.LINK, 0, 0o777, 0, target), b""


def tar(members: Iterable[tuple[Entry, bytes]]) -> Iterator[bytes]:
    return archives.write((entry, [content]) for entry, content in members)


class Workspace:
    """One workspace on the harness's engine."""

    def __init__(self, harness: Harness, workspaces: Workspaces) -> None:
        self.harness, self.workspaces = harness, workspaces
        spec = harness.spec("true")
        self.workload = replace(spec.workload, workspace=f"{spec.name}-ws")

    def unpack(self, *members: tuple[Entry, bytes]) -> None:
        self.workspaces.unpack(self.workload, tar(members))

    def pack(self, path: str = "") -> Tree:
        """Without the times of links, which need not be kept, and with hard links as files."""
        tree: Tree = {}
        with self.workspaces.pack(self.workload, path) as blocks:
            for entry, content in archives.checked(archives.read(blocks), allow_other=True):
                parent = entry.path.rpartition("/")[0]
                assert entry.path == path or parent in tree or parent == path == ""
                tree[entry.path] = _comparable(entry), b"".join(content)
                if entry.kind is Kind.HARD_LINK:
                    original, data = tree[entry.target]
                    tree[entry.path] = replace(original, path=entry.path), data
        return tree

    def contents(self, path: str = "") -> dict[str, bytes]:
        return {name: data for name, (entry, data) in self.pack(path).items() if entry.kind is Kind.FILE}

    def entries(self, path: str) -> dict[str, Entry]:
        return {entry.path: _comparable(entry) for entry in self.workspaces.entries(self.workload, path)}

    def start(self, script: str, **changes: object) -> str:
        spec = self.harness.spec(f'set -e; cd "$RESMAN_WORKSPACE"; {script}', **changes)
        spec = replace(spec, workload=replace(spec.workload, workspace=self.workload.workspace))

        def create() -> str | None:
            with suppress(MustWaitError):
                return self.harness.create(spec)
            return None

        self.harness.engine.start(container_id := eventually(create, "the container's creation"))
        return container_id

    def run(self, script: str, **changes: object) -> bytes:
        """Run a job in it, which must succeed, for its output."""
        container_id = self.start(script, **changes)
        state, output = self.harness.wait(container_id), self.harness.output(container_id)
        self.harness.engine.remove(container_id)
        assert state.exit_code == 0, (state, output)
        return output

    def remove(self) -> None:
        for container_id in self.harness.listed():
            self.harness.engine.remove(container_id)
        self.workspaces.remove(self.workload.scope, self.workload.workspace)


def _comparable(entry: Entry) -> Entry:
    return replace(entry, modified=0) if entry.kind is Kind.LINK else entry


class FolderConformance:
    """A part of `EngineConformance`."""

    provisions_workspaces = True  # False where the test's engine has no storage to give

    @pytest.fixture
    def workspace(self, harness: Harness) -> Iterator[Workspace]:
        if harness.engine.workspaces is None or not self.provisions_workspaces:
            pytest.skip("this runtime makes no workspaces")
        workspace = Workspace(harness, harness.engine.workspaces)
        try:
            workspace.workspaces.create(workspace.workload)
            yield workspace
        finally:
            workspace.remove()

    @pytest.fixture
    def full_workspace(self, workspace: Workspace) -> Workspace:
        if type(workspace.workspaces).unpack is Workspaces.unpack:
            pytest.skip("this runtime's workspaces know only regular files")
        return workspace

    @pytest.mark.parametrize("target", ["../key", "../../../../../etc/passwd"])
    def test_it_is_made_with_an_archive_and_files_are_deleted(self, full_workspace: Workspace, target: str) -> None:
        workspace, workspaces = full_workspace, full_workspace.workspaces
        members = [file("key", b"k", 0o600), folder("in", 0o750), link("in/link", target), folder("none")]
        members += [folder("in/deep"), file("in/deep/er")]
        members += [file(f"in/{name}") for name in AWKWARD_NAMES]
        workspaces.create_with(workspace.workload, lambda: tar(members))
        assert workspace.pack() == {entry.path: (entry, content) for entry, content in members}
        below = {entry.path: (entry.kind, entry.target) for entry, _ in members if entry.path.startswith("in/")}
        assert {it.path: (it.kind, it.target) for it in workspaces.tree(workspace.workload, "in")} == below
        if type(workspaces).delete is not Workspaces.delete:
            paths = [*(f"in/{name}" for name in AWKWARD_NAMES), "absent", "in/deep/er", "in/deep", "in", "none"]
            workspaces.delete(workspace.workload, paths)
            assert workspace.pack().keys() == {"key", "in", "in/link"}

    def test_making_it_breaks_off_and_is_repeated(self, full_workspace: Workspace) -> None:
        workspace, workspaces = full_workspace, full_workspace.workspaces
        members = [folder("in"), link("in/link", "/tmp"), file("in/big", random.Random(2).randbytes(3 * 1024**2))]

        def half() -> Iterator[bytes]:
            yield b"".join(tar(members))[: 2 * 1024**2]
            raise InterruptedError

        with pytest.raises(InterruptedError):
            workspaces.create_with(workspace.workload, half)
        workspaces.create_with(workspace.workload, lambda: tar(members))
        assert workspace.pack() == {entry.path: (entry, content) for entry, content in members}

    def test_files_travel_as_archives_and_are_read_in_ranges(self, workspace: Workspace) -> None:
        big = random.Random(1).randbytes(5 * 1024**2 + 1)
        assert workspace.pack() == {}
        workspace.unpack(file("a/b/big", big), file("a/empty"), file("c", b"c"))
        assert workspace.contents() == {"a/b/big": big, "a/empty": b"", "c": b"c"}
        assert workspace.contents("a/empty") == {"a/empty": b""}
        assert {name: entry.kind for name, entry in workspace.entries("a").items()} == {
            "a/b": "folder",
            "a/empty": "file",
        }
        assert workspace.entries("a/b/big")["a/b/big"].size == len(big)
        for start, end in ((70_000, 200_001), (-3, None), (-2 * len(big), 2), (len(big) + 1, 2**70)):
            with workspace.workspaces.read_range(workspace.workload, "a/b/big", start, end) as (size, blocks):
                assert (size, b"".join(blocks)) == (len(big), big[start:end])
        with pytest.raises(NoSuchFileError), workspace.workspaces.pack(workspace.workload, "a/none"):
            pass
        with pytest.raises(NoSuchFileError):
            workspace.entries("none")

    def test_a_tree_comes_back_as_it_was_sent_even_when_sent_again(self, full_workspace: Workspace) -> None:
        workspace, deep = full_workspace, ["top" + f"/{'d' * 200}" * depth for depth in range(1, 8)]
        members = [folder("top", 0o750), folder("top/empty", 0o700), folder("top/sealed", 0o555), *map(folder, deep)]
        members += [
            file("top/sealed/a", b"a", 0o444),
            file("top/key", b"k", 0o600),
            file("top/run", b"echo ran", 0o755),
        ]
        members += [file(f"{deep[-1]}/x", b"x"), link("top/far", f"../{deep[-1]}/x"), link("top/loop", "loop")]
        members += [link("top/out", "/etc"), link("top/it's -> ", "a' -> '\nb'"), link("top/to-folder", "empty")]
        members += [link("top/up", "../" * 9), link("top/sealed/up", "/../../../../x"), link("top/later", "run/x")]
        for name in AWKWARD_NAMES:
            members += [
                file(f"top/{name}", b"1"),
                folder(f"top/sealed/{name}"),
                file(f"top/sealed/{name}/{name}", b"2"),
            ]
        tree = {entry.path: (entry, content) for entry, content in members}
        tree["top/twin"] = file("top/twin", b"k", 0o600)
        for _ in range(2):
            workspace.unpack(*members, (Entry("top/twin", Kind.HARD_LINK, 0, 0o600, THEN, "top/key"), b""))
            assert workspace.pack() == tree
        assert workspace.entries("top") == {name: entry for name, (entry, _) in tree.items() if name.count("/") == 1}
        for path in ("top/out", "top/loop", "top/later"):
            assert workspace.pack(path) == {path: tree[path]}
            with pytest.raises(LinkError), workspace.workspaces.read(workspace.workload, path):
                pass
        assert set(workspace.pack("top/sealed/-rf")) == {"top/sealed/-rf", "top/sealed/-rf/-rf"}
        script = "ls -A; cd top; stat -c %a key run; sh run; cat key far; echo >> key; touch empty/new"
        assert workspace.run(script) == b"top\n600\n755\nran\nkx"

    def test_an_upload_that_fails_changes_nothing(self, full_workspace: Workspace) -> None:
        workspace, new = full_workspace, [file("a", bytes(9 * 1024**2)), file("new/b")]
        workspace.unpack(file("a", b"old"), folder("dir"), file("dir/kept", b"kept"), link("to-dir", "dir"))
        before = workspace.pack()

        def failing() -> Iterator[bytes]:
            yield from tar(new)
            raise OSError("the caller's own")

        with pytest.raises(OSError, match="the caller's own"):
            workspace.workspaces.unpack(workspace.workload, failing())
        for path in ("a", "new/deep/b"):
            with pytest.raises(OSError, match="the caller's own"):
                workspace.workspaces.write(workspace.workload, path, 2**30, failing())
        with pytest.raises(BadArchiveError):
            workspace.workspaces.unpack(workspace.workload, [b"".join(tar(new))[: -len(archives.END)]])
        with pytest.raises(BadArchiveError):
            workspace.unpack(*new, link("up", ".."), file("up/escaped"))
        with pytest.raises(LinkError, match="to-dir"):
            workspace.unpack(*new, file("to-dir/kept", b"through"))
        with pytest.raises(RefusedError, match="'dir'"):
            workspace.unpack(*new, file("dir"))
        with pytest.raises(RefusedError, match="'dir/kept'"):
            workspace.unpack(*new, folder("dir/kept"))
        assert workspace.pack() == before

    def test_what_a_job_left_is_named_or_replaced_and_never_followed(self, full_workspace: Workspace) -> None:
        workspace = full_workspace
        workspace.run(
            "mkdir -m 777 open; echo a > open/a; ln open/a open/b; mkfifo open/pipe; ln -s open/a la; ln -s open lo"
            "; ln -s a open/c; ln open/c open/d"
        )
        tree = workspace.pack("open")
        assert [tree[f"open/{name}"][1] for name in "ab"] == [b"a\n", b"a\n"]
        assert [tree[f"open/{name}"] for name in "cd"] == [link("open/c", "a"), link("open/d", "a")]
        assert tree["open/pipe"][0].kind == workspace.entries("open")["open/pipe"].kind == Kind.OTHER
        with pytest.raises(LinkError):
            workspace.pack("lo/a")
        with pytest.raises(LinkError):
            workspace.entries("lo")
        workspace.unpack(folder("open", 0o700), file("open/b", b"new"), file("la", b"1"), file("lo", b"2"))
        assert workspace.contents() == {"open/a": b"a\n", "open/b": b"new", "la": b"1", "lo": b"2"}
        assert workspace.entries("")["open"].mode == 0o777

    def test_a_path_that_is_too_long_is_named(self, full_workspace: Workspace) -> None:
        name = "n" * 250
        full_workspace.run(f"mkdir -p top; for _ in $(seq 18); do mkdir new; mv top new/{name}; mv new top; done")
        kinds = [entry.kind for entry, _ in full_workspace.pack().values()]
        assert kinds == [*[Kind.FOLDER] * 13, Kind.OTHER]

    def test_files_that_shrink_are_named_and_the_rest_arrives_once(self, full_workspace: Workspace) -> None:
        workspace, small = full_workspace, [f"in/out/{name}" for name in ("0", "a", "z", "z*")]
        large = {"in/out/[a]": "in/out/?a?", "in/out/a*\\\udcff\n": "in/out/a?*"}  # with a pattern for each
        resize = 'for each in {}; do dd if=/dev/null of="$each" bs=1048576 seek={}; done'
        workspace.unpack(*(file(path, b"1") for path in small), *map(file, large))
        workspace.run(resize.format(" ".join(large.values()), 256))  # more than the buffers on the way hold
        found = []
        with workspace.workspaces.pack(workspace.workload, "in/out") as blocks:
            for entry, content in archives.read(blocks):
                if entry.size > 1:
                    workspace.run(resize.format(large[entry.path], 0))
                found.append((entry.path, entry.error or sum(map(len, content))))
        for path in large:
            assert found[found.index((path, 256 * 1024**2)) + 1] == (path, SHRANK)
        assert sorted(each for each in found if each[0] not in large) == [("in/out", 0), *((path, 1) for path in small)]
