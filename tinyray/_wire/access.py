"""The cluster's token, and the private directory in which a user's clusters keep their files."""

import contextlib
import os
from pathlib import Path

TOKEN_VARIABLE = "TINYRAY_TOKEN"
HOME_VARIABLE = "TINYRAY_HOME"


def home() -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or "~/.tinyray").expanduser().absolute()


def private_folder(name: str = "") -> Path:
    home().mkdir(0o700, parents=True, exist_ok=True)
    (home() / name).mkdir(0o700, exist_ok=True)
    return home() / name


def read_token() -> str:
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    path = home() / "token"
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            if os.fstat(file.fileno()).st_mode & 0o077:
                raise PermissionError(f"other users can open the token in {path}: run chmod 600 on it")
            token = file.read().strip()
    except FileNotFoundError:
        pass
    if not token:
        raise PermissionError(f"no token: set {TOKEN_VARIABLE}, or copy the head's token file to {path}")
    return token


def ensure_token() -> str:
    """For a head, which makes a token if there is none."""
    if not os.environ.get(TOKEN_VARIABLE, "").strip() and not (home() / "token").exists():
        draft = private_folder() / f"token.{os.urandom(8).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(os.urandom(32).hex() + "\n")
        with contextlib.suppress(FileExistsError):  # of two heads that start together, the first wins
            os.link(draft, home() / "token")
        draft.unlink()
    return read_token()
