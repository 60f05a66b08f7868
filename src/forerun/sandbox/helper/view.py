"""A scratch view of the file tree, for the Landlock backend.

`root + path` stands for `path`. It starts as a few links to the real files, with the working
folder's small files copied. When the job is about to write through a link, the supervisor first
puts a copy in its place: of the file, or of the folder with links inside.
"""

import errno
import os
import stat
from contextlib import suppress

from forerun.sandbox.helper.files import (
    SMALL_FILE_BYTES,
    copy_file,
    copy_times_and_mode,
    entries,
    remove_tree,
    resolve,
)
from forerun.sandbox.helper.mounts import is_within

_MARK = "/."  # Starts the target of our links, which tells them from the user's.
_MOST_LINKS_FOLLOWED = 40
_MOST_ENTRIES_IN_A_COPIED_FOLDER = 500
_MOST_ENTRIES_COPIED = 1500
_MOST_BYTES_COPIED = 32 * 2**20
_NEVER_COPIED = (".git", "node_modules")


class View:
    def __init__(self, root: str, cwd: str) -> None:
        self.root = root
        self._cwd = cwd
        self._entries_left = _MOST_ENTRIES_COPIED
        self._bytes_left = _MOST_BYTES_COPIED
        self._expand("/", root)
        self.own(root + cwd, follow=True)

    def own(self, path: str, *, follow: bool, content: bool = True) -> str:
        """Replace our links along a path by copies, and return where it then leads."""
        folder, _, name = path.rpartition("/")
        with suppress(OSError):  # The job waits on this, and most paths have no link in them.
            if name.strip(".") and resolve(folder) == folder and not os.path.islink(path):
                return path
        done, names, followed = "/", path.split("/")[::-1], 0
        while names:
            name = names.pop()
            here = os.path.normpath(os.path.join(done, name))
            through = follow or bool(names)
            target = os.readlink(here) if name and os.path.islink(here) else None
            if target and target.startswith(_MARK + "/") and is_within(here, self.root):
                self._replace(here, target[len(_MARK) :], files=through, content=content)
                target = target if os.path.islink(here) else None
            if target is None or not through:
                done = here
                continue
            if (followed := followed + 1) > _MOST_LINKS_FOLLOWED:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            done = "/" if target.startswith("/") else done
            names += target.split("/")[::-1]
        return done

    def put(self, path: str, substitute: str) -> None:
        """Move a file or folder into the view, in place of what stands for the real `path`."""
        folder = self.own(self.root + os.path.dirname(path), follow=True)
        if not is_within(folder, self.root):  # Such as /dev/shm, where the real files lie.
            raise OSError(errno.EXDEV, f"no sample can take the place of {path}")
        target = os.path.join(folder, os.path.basename(path))
        remove_tree(target)
        os.rename(substitute, target)

    def _replace(self, link: str, real: str, *, files: bool, content: bool) -> None:
        if real in ("/proc", "/sys", "/dev"):
            return
        if os.path.isdir(real):
            os.unlink(link)
            self._expand(real, link)
        elif files and os.path.isfile(real) and os.access(real, os.R_OK):
            disk = os.statvfs(self.root)
            if content and os.path.getsize(real) > disk.f_bavail * disk.f_frsize / 2:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.unlink(link)
            copy_file(real, link, content=content)

    def _expand(self, real: str, copy: str, *, whole: bool = False) -> None:
        os.mkdir(copy)
        inside = is_within(real, self._cwd)
        found = entries(real)
        if is_within(self._cwd, real) and not inside:  # It may be passable but not listable.
            step = os.path.join(real, os.path.relpath(self._cwd, real).partition("/")[0])
            if all(entry.path != step for entry in found):
                os.symlink(_MARK + step, f"{copy}/{os.path.basename(step)}")
        # Source files first: Python finds a script's neighbours by its resolved path.
        for entry in sorted(found, key=lambda e: (not e.name.endswith(".py"), e.name)):
            target = f"{copy}/{entry.name}"
            with suppress(OSError):
                if entry.is_symlink():
                    os.symlink(self._retarget(entry.path), target)
                elif inside and entry.is_dir() and (whole or self._is_small(entry)):
                    self._expand(entry.path, target, whole=True)
                elif not (inside and self._copy_if_small(entry, target)):
                    os.symlink(_MARK + entry.path, target)
        copy_times_and_mode(os.stat(real), copy, also=stat.S_IRWXU)

    def _retarget(self, link: str) -> str:
        """Keep a user's link inside the view, so that writes through it succeed."""
        target = os.readlink(link)
        keep = not target.startswith("/") or (os.path.isfile(link) and os.access(link, os.X_OK))
        return target if keep else self.root + target

    def _is_small(self, top: os.DirEntry[str]) -> bool:
        """A folder is copied whole or linked whole, since os.walk passes over links inside it."""
        if top.name in _NEVER_COPIED or is_within(self.root, top.path):
            return False
        left = min(self._entries_left, _MOST_ENTRIES_IN_A_COPIED_FOLDER)
        folders = [top.path]
        for folder in folders:
            found = entries(folder, most=max(left, 0) + 1)
            if (left := left - len(found)) < 0:
                return False
            folders += [entry.path for entry in found if entry.is_dir(follow_symlinks=False)]
        return True

    def _copy_if_small(self, entry: os.DirEntry[str], target: str) -> bool:
        self._entries_left -= 1
        if self._entries_left < 0 or not entry.is_file() or not os.access(entry.path, os.R_OK):
            return False
        size_bytes = entry.stat().st_size
        if size_bytes > min(SMALL_FILE_BYTES, self._bytes_left):
            return False
        self._bytes_left -= size_bytes
        copy_file(entry.path, target)
        return True
