"""What an upload of `working_dir` leaves out."""

import io
import subprocess
import zipfile

import pytest

from tests.gcs.servers import require
from tinyray._api.packages import pack_module, pack_working_dir
from tinyray.exceptions import RuntimeEnvSetupError

FILES = {".env", "a.json", "main.py", "conf/app.json", "data/keep.txt", "data/big.bin", "pkg/é 1.py"}


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def names(data):
    return set(zipfile.ZipFile(io.BytesIO(data)).namelist())


def uploaded(folder, excludes=()):
    return names(pack_working_dir(str(folder), list(excludes)))


@pytest.fixture
def project(tmp_path, monkeypatch):
    require("git")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    write(tmp_path / "top/app", dict.fromkeys(FILES, ""))
    return tmp_path / "top/app"


@pytest.mark.parametrize("setting", ["a repository", "no repository", "no git"])
@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ({".gitignore": "*.json\n", "conf/.gitignore": "!app.json\n"}, {"a.json"}),
        ({".gitignore": "*\n!*/\n!*.py\n"}, FILES - {"main.py", "pkg/é 1.py"}),
        ({".gitignore": "data/**\n!data/keep.txt\n"}, {"data/big.bin"}),
        ({".gitignore": "data/\n!data/keep.txt\n"}, {"data/big.bin", "data/keep.txt"}),
        ({".gitignore": "build\\\n.env"}, {".env"}),
        ({".gitignore": "\ufeff.env\r\n/*.json  \r\né*\r\n"}, {".env", "a.json", "pkg/é 1.py"}),
    ],
)
def test_an_upload_follows_gitignore_files(project, monkeypatch, setting, rules, left_out):
    write(project, rules)
    if setting == "a repository":
        git(project, "init")
        assert FILES - set(git(project, "ls-files", "-zo", "--exclude-standard").split("\0")) == left_out
    elif setting == "no git":
        monkeypatch.setenv("PATH", "")
    assert FILES - uploaded(project) == left_out


def test_every_rule_of_the_repository_around_it_holds(project, tmp_path):
    top = project.parent
    git(top, "init")
    write(top, {".gitignore": ".env\n*.json\n", ".git/info/exclude": "*.bin\n"})
    write(tmp_path, {".config/git/ignore": "keep.txt\n"})
    git(top, "add", "--force", "app/a.json")
    assert uploaded(project) & FILES == {"a.json", "main.py", "pkg/é 1.py"}
    assert "data/" in uploaded(project)
    (tmp_path / "link").symlink_to(project)
    assert uploaded(tmp_path / "link") == uploaded(project)


def test_a_repository_that_git_will_not_open_still_hides_its_secrets(project):
    write(project.parent, {".gitignore": ".env\n", ".git/info/exclude": "*.bin\n"})
    assert FILES - uploaded(project) == {".env", "data/big.bin"}


def test_without_git_the_rules_above_are_not_passed_over(project, monkeypatch):
    write(project.parent, {".gitignore": ".env\n", ".git/HEAD": ""})
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeEnvSetupError, match="install git"):
        uploaded(project)
    monkeypatch.setenv("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
    assert FILES - uploaded(project, [".env"]) == {".env"}


def test_a_repository_inside_has_rules_of_its_own(project):
    git(project, "init")
    git(project / "data", "init")
    write(project, {".gitignore": "*.txt\n", "data/.gitignore": "*.bin\n"})
    assert FILES - uploaded(project) == {"data/big.bin"}


@pytest.mark.parametrize("rule", ["app/", "*"])
def test_an_ignored_directory_that_is_asked_for_is_uploaded(project, rule):
    git(project.parent, "init")
    write(project.parent, {".gitignore": rule, "app/.gitignore": ".env"})
    assert FILES - uploaded(project) == {".env"}


def test_a_module_keeps_the_built_files_that_its_repository_ignores(project):
    git(project, "init")
    write(project, {".gitignore": "*.so\n", "pkg/fast.so": ""})
    assert "pkg/fast.so" in names(pack_module(str(project / "pkg"), []))
