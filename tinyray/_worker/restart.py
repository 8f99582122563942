"""The script with which a worker starts again as a new interpreter, perhaps of another installation."""

import sys

if __name__ == "__main__":
    version, descriptors, scratch, *path = sys.argv[1:]
    if version != "{}.{}".format(*sys.version_info):
        sys.exit(f"py_executable has to be Python {version}, as its node is, and not {sys.version}")
    # An empty entry stands for the interpreter's own path. Its first entry is only this script's folder.
    own = sys.path if getattr(sys.flags, "safe_path", False) else sys.path[1:]
    sys.path[:] = dict.fromkeys(entry for given in path for entry in ([given] if given else own))
    del sys.argv[1:]
    shared_fd, boot_fd = map(int, descriptors.split(","))
    __import__("tinyray._worker.main", fromlist=["start_again"]).start_again(shared_fd, boot_fd, scratch)
