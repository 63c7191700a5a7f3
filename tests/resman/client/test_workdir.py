"""What is sent of a job's folder. Real git is the judge of what ignore files mean."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from resman.client import InvalidError, LocalWorkdir
from resman.client.fetched import Ledger
from resman.client.workdir import folder as folder_module
from resman.local.folder import DataFolder


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git(tmp_path, "init", "repo")
    return tmp_path / "repo"


def git(folder, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
    return os.fsdecode(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)


def write(top, files):
    for path, content in files.items() if isinstance(files, dict) else ((path, "") for path in files):
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(repo, *forced):
    git(repo, "add", ".")
    git(repo, "add", "--force", *forced)
    git(repo, "commit", "--allow-empty", "-m", "work")
    return git(repo, "rev-parse", "HEAD").strip()


def entries(local):
    return {each["path"]: each for page in local.pages for each in json.loads(page.text())}


def sent(folder, outputs=()):
    return {path for path, each in entries(LocalWorkdir(folder, outputs)).items() if each["type"] != "folder"}


def as_git_has_it(folder):
    return set(git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")) - {""}


NAMES = ("a", "b", "ab", "a.log", ".h", "1", "a b", "a ", "#a", "!a", "[a", "*", "é", "A", "a\\", "{a,b}")
PARTS = (
    *("a", "b", "ab", "*", "**", "***", "a*", "*b", "?**", "?", "??", "*.log", ".*", "[ab]", "[!a]", "[^a]*", "[a-b]b"),
    *("[[:digit:]]", "[a", "\\[a", "\\*", "a b", "a ", "a\\ ", "\\#a", "#a", "\\!a", "é", "A", "a\\", "a\\\\", "{a,b}"),
    *("", ".", "[^/]"),
)


def test_random_ignore_files_leave_out_what_git_does(repo):
    choose = random.Random(16)

    def patterns():
        lines = (
            choose.choice(["", "", "!"])
            + choose.choice(["", "", "/"])
            + "/".join(choose.choices(PARTS, k=choose.choice([1, 1, 2, 3])))
            + choose.choice(["", "", "/", "  "])
            for _ in range(choose.randint(1, 6))
        )
        return choose.choice(["", "\ufeff"]) + choose.choice(["\n", "\r\n"]).join(lines)

    folders = ("", "a/", "b/", "a/b/", "a/b/a/", "b/.h/")
    write(repo, [each + name for each in folders for name in NAMES if f"{each}{name}/" not in folders])
    for _ in range(80):
        files = {path: patterns() for path in (".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude")}
        write(repo, files)
        assert sent(repo) == as_git_has_it(repo), files
        if below := as_git_has_it(repo / "a"):  # or else the folder itself may be ignored
            assert sent(repo / "a") == below, files


def test_the_users_own_excludes_and_gits_settings_count(repo, tmp_path):
    write(repo, ["kept", ".env", "x.CKPT", "notes"])
    write(tmp_path, {"config/git/ignore": ".env\n*.ckpt", "other": "notes"})
    assert sent(repo) == as_git_has_it(repo) == {"kept", "x.CKPT", "notes"}
    git(repo, "config", "core.ignorecase", "true")
    assert sent(repo) == as_git_has_it(repo) == {"kept", "notes"}
    git(repo, "config", "core.excludesFile", str(tmp_path / "other"))
    assert sent(repo) == as_git_has_it(repo) == {"kept", ".env", "x.CKPT"}


def test_tracked_files_are_sent_though_ignored_and_no_ignored_folder_is_listed(repo, monkeypatch):
    write(repo, {".gitignore": "data/\nvenv\n*.csv"})
    write(repo, ["a.csv", "b.csv", "data/big", "data/docs/README", "data/docs/other", "data/gone", "venv/lib/x"])
    commit(repo, "a.csv", "data/docs/README", "data/gone")
    (repo / "data/gone").unlink()
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda it: listed.append(Path(f"/proc/self/fd/{it}").resolve()) or listdir(it))
    assert sent(repo) == {".gitignore", "a.csv", "data/docs/README"}
    assert listed == [repo]


def test_resmanignore_goes_before_git(repo):
    write(repo, {".gitignore": "data/\n*.pt", ".resmanignore": "docs\n!data/\n!base.pt", "src/.resmanignore": "/big"})
    write(repo, ["docs/index", "data/a", "data/a.pt", "base.pt", "src/big", "src/main", "src/docs"])
    commit(repo)
    assert sent(repo) == {".gitignore", ".resmanignore", "src/.resmanignore", "data/a", "base.pt", "src/main"}
    assert sent(repo / "src") == {".resmanignore", "main"}


def test_the_rules_of_a_repository_inside_another_and_of_a_second_working_tree(repo, tmp_path, monkeypatch):
    write(repo, {".gitignore": "*.txt", ".git/info/exclude": "private"})
    commit(repo)
    git(repo, "worktree", "add", tmp_path / "second")
    write(tmp_path / "second", ["private", "public"])
    assert sent(tmp_path / "second") == {".gitignore", "public"}
    git(repo, "init", "inner")
    write(repo, {"inner/.gitignore": "*.o", "inner/a.txt": "", "inner/a.o": ""})
    commit(repo / "inner")
    write(repo, ["inner/secret.txt", "inner/new", "stray/.git/empty", "stray/secret.txt"])
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))  # as in a hook
    assert sent(repo) == {".gitignore", "inner/.gitignore", "inner/a.txt", "inner/new"}
    monkeypatch.setenv("PATH", "")
    assert sent(tmp_path / "second") == {".gitignore", "public"}


def test_a_folder_that_git_ignores_is_sent_if_it_is_named_but_not_its_secrets(repo):
    write(repo, {".gitignore": "scratch/**\n.env", "scratch/try/run.py": "", "scratch/try/.env": ""})
    commit(repo)
    assert (sent(repo / "scratch/try"), LocalWorkdir(repo / "scratch/try").git_commit) == ({"run.py"}, None)


def test_ignore_files_count_without_git_and_in_utf_16(repo, monkeypatch):
    write(repo, {".gitignore": ".env\r\n".encode("utf-16"), ".git/info/exclude": "key"})
    write(repo, ["src/.env", "src/key", "src/run.py"])
    monkeypatch.setenv("PATH", "")
    assert (sent(repo / "src"), LocalWorkdir(repo).git_commit) == ({"run.py"}, None)


def test_what_lies_in_an_output_is_not_sent(tmp_path):
    write(tmp_path, ["own/old", "fetched/old", "model.pt", "model.pt.~1~", "runs/7/old", "runs/notes", "own.py"])
    (ledger := Ledger(tmp_path)).folders.add("fetched")
    ledger.save()
    local = LocalWorkdir(tmp_path, ["./own/", "fetched", "model.pt", "runs/{replica}", "absent"])
    assert entries(local).keys() == {"own", "own.py", "runs", "runs/notes"}
    assert local.earlier_outputs == ["fetched", "model.pt", "own", "runs/7"]


def test_the_commit_is_recorded_and_results_do_not_make_the_tree_dirty(repo):
    def record():
        local = LocalWorkdir(repo / "src", ["results/out"])
        return local.git_commit, local.git_clean

    write(repo, {".gitignore": "*.pyc", "src/train.py": ""})
    assert record() == (None, None)
    head = commit(repo)
    write(repo, ["src/results/out/model", "src/train.pyc"])
    assert record() == (head, True)
    write(repo, ["new.py"])
    assert record() == (head, False)
    head = commit(repo)
    write(repo, {"src/train.py": "edited"})
    assert record() == (head, False)


def test_results_that_came_back_to_another_folder_are_neither_sent_nor_a_change(repo, monkeypatch):
    write(repo, ["src/train.py", "jobs/train.yaml"])
    commit(repo)
    write(repo, ["jobs/out/model"])
    (ledger := Ledger(repo / "jobs")).folders.add("out")
    ledger.save()
    monkeypatch.chdir(repo / "jobs")
    assert sent("..", ["out"]) == {"src/train.py", "jobs/train.yaml"}
    assert [LocalWorkdir(each, ["out"]).git_clean for each in ("..", "../src")] == [True, True]


def test_a_large_folder_is_warned_of_once_before_its_files_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "LARGE_BYTES", 10**6)
    write(tmp_path, {"a.py": "", "data/1": bytes(2 * 10**6), "data/2": bytes(2 * 10**6)})
    warnings, reading = [], folder_module.Progress()
    LocalWorkdir(tmp_path, (), reading, lambda words: warnings.append((reading.size, "largest part is data." in words)))
    assert warnings == [(0, True)]


def test_only_a_folder_will_do(tmp_path):
    write(tmp_path, ["train.py"])
    with pytest.raises(InvalidError, match="must be a folder"):
        LocalWorkdir(tmp_path / "train.py")


def test_the_keys_of_resman_up_are_not_sent_and_links_that_lead_out_are_named(tmp_path):
    write(tmp_path, {".resman/state.json": "", "mine/.gitignore": "*.log", "mine/notes": ""})
    for name in ("data", "mine"):
        (folder := DataFolder(tmp_path / name)).acquire()
        folder.release()
    for name, target in {"far": "/mnt", "mine/up": "../..", "mine/near": "../far"}.items():
        (tmp_path / name).symlink_to(target)
    assert {path.partition("/")[0] for path in sent(tmp_path)} == {"far", "mine"}
    assert (tmp_path / "mine/.gitignore").read_text() == "*.log"
    assert LocalWorkdir(tmp_path).outward_links == ["far", "mine/up"]
