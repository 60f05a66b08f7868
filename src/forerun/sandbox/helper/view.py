"""The file tree as a job has changed it, kept without any help from the kernel.

The job names files by their usual paths. Those that it has not changed are the real ones. What it
makes or changes lies at `root + path`, as in an overlay's upper layer. A real folder that it has
changed is *merged*: it stays the real folder, less some names and plus those under `root`.

Paths here are absolute, and the top folder is the empty string.
"""

import errno
import os
import stat
from typing import NamedTuple

from forerun.sandbox.helper.files import copy_file, copy_times_and_mode, entries, remove_tree
from forerun.sandbox.helper.protocol import PROGRAM_BARRED, TOO_LARGE_TO_COPY

_MOST_LINKS_FOLLOWED = 40
_MOST_CACHED_FOLDERS = 50_000


class Location(NamedTuple):
    path: str  # as the job knows it, with no link in it
    real: str
    mode: int  # 0 if nothing is there
    diverted: bool  # whether the kernel, given the job's own words, would end up elsewhere


class Merged:
    def __init__(self, real: str) -> None:
        self.real = real
        self.own: set[str] = set()  # names for which only `root` counts, present there or not
        self.changed = False  # whether its times are those of the folder under `root`
        self.mode: int | None = None  # after a chmod


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class View:
    """Paths within the `direct` folders are always the real ones."""

    def __init__(self, root: str, direct: tuple[str, ...], faults: dict[str, str]) -> None:
        self.root = root
        self.merged = {"": Merged("")}
        self._direct = tuple(folder + "/" for folder in direct)
        self._faults = faults
        self._moved: dict[str, str] = {}  # where the job has put a real folder
        self._folders: dict[str, Location] = {}
        self._proc_links = 0
        os.mkdir(root)
        os.symlink("/", root + ".link")

    def find(self, path: str, pid: int, *, follow: bool, links: int = 0) -> Location:
        """Where a path leads for a process. Raises what the kernel would for a missing folder."""
        if not path:
            return Location("", "", stat.S_IFDIR, False)
        folder, _, name = path.rpartition("/")
        parent = self._folders.get(folder) or self._folder(folder, pid, links)
        if name in ("", "."):
            return parent
        if name == "..":
            above = self._folder(parent.path.rpartition("/")[0], pid, links)
            return above._replace(diverted=above.diverted or parent.diverted)
        here = f"{parent.path}/{name}"
        if here in self.merged:
            real = self.merged[here].real
        elif parent.path in self.merged and name in self.merged[parent.path].own:
            real = self.root + here
        elif here == self.root:  # A script that the job wrote learns of this path through $0.
            real = here + ".link"
        else:
            real = f"{parent.real}/{name}"
        try:
            mode = os.lstat(real).st_mode
        except FileNotFoundError:
            mode = 0
        found = Location(here, real, mode, parent.diverted or real != here)
        return self._follow(found, pid, links) if follow and stat.S_ISLNK(mode) else found

    def seen_as(self, real: str) -> str:
        """The job's name for a path that the kernel gives, as for its working folder."""
        if real.startswith(self.root + "/"):
            return real[len(self.root) :]
        folder = real if self._moved else ""
        while folder and folder not in self._moved:
            folder = folder.rpartition("/")[0]
        return self._moved[folder] + real[len(folder) :] if folder else real

    def is_direct(self, path: str) -> bool:
        return (path + "/").startswith(self._direct)

    def is_real(self, found: Location) -> bool:
        """Whether this is the user's own file or folder, which must not change."""
        return found.real != self.root + found.path and not self.is_direct(found.path)

    def note_start(self, program: Location) -> None:
        """A copy can't be run from a disk that is mounted noexec, though the real file could."""
        is_copy = program.real == self.root + program.path
        if is_copy and program.mode & stat.S_IXUSR and os.statvfs(self.root).f_flag & os.ST_NOEXEC:
            self._faults[PROGRAM_BARRED] = program.path

    def listing(self, path: str) -> list[os.DirEntry[str]]:
        """What a merged folder holds, in the real folder's order."""
        merged = self.merged[path]
        own = {entry.name: entry for entry in entries(self.root + path)}
        with os.scandir(merged.real or "/") as real:
            kept = [own.pop(e.name, None if e.name in merged.own else e) for e in real]
        return [*filter(None, kept), *own.values()]

    def own(self, found: Location, *, content: bool = True) -> str:
        """The path at which the job may change or make this entry. A real file is copied first."""
        if not self.is_real(found):
            if not found.mode:
                self._touch(found.path.rpartition("/")[0])
            return found.real
        if stat.S_ISDIR(found.mode):
            self._merge(found.path).changed = True
            return self.root + found.path
        folder, _, name = found.path.rpartition("/")
        merged = self._merge(folder)
        if found.mode:
            self._copy(found, content=content)
        else:
            merged.changed = True
        merged.own.add(name)
        return self.root + found.path

    def remove(self, found: Location) -> None:
        if not self.is_real(found):
            (os.rmdir if stat.S_ISDIR(found.mode) else os.unlink)(found.real)
        elif stat.S_ISDIR(found.mode):
            if (
                self.listing(found.path)
                if found.path in self.merged
                else entries(found.real, most=1)
            ):
                raise failure(errno.ENOTEMPTY)
            if merged := self.merged.pop(found.path, None):
                self._moved.pop(merged.real, None)
                os.rmdir(self.root + found.path)
        self._vacate(found)

    def move(self, source: Location, target: Location) -> None:
        """Rename. A real folder moves at no cost, whatever it holds."""
        is_folder = stat.S_ISDIR(source.mode)
        if source.path == target.path:
            return
        if target.path.startswith(source.path + "/"):
            raise failure(errno.EINVAL)
        if target.mode and is_folder != stat.S_ISDIR(target.mode):
            raise failure(errno.ENOTDIR if is_folder else errno.EISDIR)
        if self.is_direct(source.path) != self.is_direct(target.path) and (
            is_folder or any(end.path.startswith("/dev/") for end in (source, target))
        ):
            raise failure(errno.EXDEV)
        copy = self.own(source)
        if is_folder and target.mode:
            self.remove(target)
        os.rename(copy, self._vacate(target))
        self._vacate(source)
        if is_folder:
            inside = [path for path in self.merged if (path + "/").startswith(source.path + "/")]
            self.merged |= {target.path + p[len(source.path) :]: self.merged.pop(p) for p in inside}
            self._moved = {m.real: path for path, m in self.merged.items() if m.real != path}

    def put(self, path: str, substitute: str) -> None:
        """Move a file or folder into the view, in place of the real `path`."""
        if self.is_direct(path):  # Such as /dev/shm, where the real files lie.
            raise OSError(errno.EXDEV, f"no sample can take the place of {path}")
        os.rename(substitute, self._vacate(self.find(path, 0, follow=False)))

    def _folder(self, path: str, pid: int, links: int) -> Location:
        proc_links = self._proc_links
        found = self._folders.get(path) or self.find(path, pid, follow=True, links=links)
        if not stat.S_ISDIR(found.mode):
            raise failure(errno.ENOTDIR if found.mode else errno.ENOENT)
        if len(self._folders) > _MOST_CACHED_FOLDERS:
            self._folders.clear()
        if proc_links == self._proc_links:  # Those lead elsewhere for each process and moment.
            self._folders[path] = found
        return found

    def _follow(self, link: Location, pid: int, links: int) -> Location:
        if links >= _MOST_LINKS_FOLLOWED:
            raise failure(errno.ELOOP)
        target = os.readlink(link.real)
        if link.path.startswith("/proc/"):
            self._proc_links += 1
            if link.path in ("/proc/self", "/proc/thread-self"):
                target = str(pid)
            elif target.endswith(" (deleted)") or (":" in target and target[0] != "/"):
                return link._replace(mode=os.stat(link.real).st_mode)  # It has no other name.
            target = self.seen_as(target)
        path = target if target[0] == "/" else f"{link.path.rpartition('/')[0]}/{target}"
        found = self.find(path, pid, follow=True, links=links + 1)
        return found._replace(diverted=found.diverted or link.diverted)

    def _merge(self, path: str) -> Merged:
        if path not in self.merged:
            real = self._folder(path, 0, 0).real
            self._merge(path.rpartition("/")[0])
            os.mkdir(self.root + path)
            copy_times_and_mode(os.stat(real), self.root + path, also=stat.S_IRWXU)
            self.merged[path] = Merged(real)
        return self.merged[path]

    def _vacate(self, found: Location) -> str:
        """Let a name no longer stand for a real entry. Returns where a new one would go."""
        if stat.S_ISDIR(found.mode) or stat.S_ISLNK(found.mode):
            self._folders.clear()
        if self.is_direct(found.path):
            return found.real
        folder, _, name = found.path.rpartition("/")
        if folder in self.merged or self.is_real(self._folder(folder, 0, 0)):
            self._merge(folder).own.add(name)
            os.utime(self.root + folder)
            self._touch(folder)
        return self.root + found.path

    def _touch(self, folder: str) -> None:
        if folder in self.merged:
            self.merged[folder].changed = True

    def _copy(self, found: Location, *, content: bool) -> None:
        copy = self.root + found.path
        if stat.S_ISLNK(found.mode):
            os.symlink(os.readlink(found.real), copy)
        elif stat.S_ISFIFO(found.mode) or stat.S_ISSOCK(found.mode):
            os.mknod(copy, found.mode)
        elif not stat.S_ISREG(found.mode):
            raise failure(errno.EACCES)
        else:
            disk = os.statvfs(self.root)
            if content and os.path.getsize(found.real) > disk.f_bavail * disk.f_frsize / 2:
                self._faults[TOO_LARGE_TO_COPY] = found.path
                raise failure(errno.ENOSPC)
            try:
                copy_file(found.real, copy, content=content)
            except OSError:
                remove_tree(copy)
                raise
