"""A throw-away copy of the whole file tree, made of overlays.

An overlay shows one mount. In a user namespace the kernel also refuses one over a folder that has
mounts beneath it, so such a folder is rebuilt entry by entry, with an overlay on each subfolder.
The host's sockets and named pipes are dead when seen through an overlay.
"""

import errno
import os
import stat
from contextlib import suppress

from forerun.sandbox.helper import kernel, mounts
from forerun.sandbox.helper.files import SMALL_FILE_BYTES, copy_file, copy_times_and_mode, entries
from forerun.sandbox.helper.mounts import LOWER_LAYERS, UPPER_LAYERS, is_within
from forerun.sandbox.helper.protocol import JobSpec

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_WITHOUT_SOCKETS = ("vfat", "exfat", "squashfs", "iso9660", "proc", "sysfs", "rpc_pipefs")
# A job has no files of its own in the mounts here, such as the EFI partition or a desktop's.
_SYSTEM_FOLDERS = ("/boot", "/efi", "/run", "/snap", "/var/lib", "/var/snap", "/usr/lib/wsl")
_TEMPORARY = ("/tmp", "/var/tmp")
_MOST_OVERLAYS = 200  # Past this, folders that the job has no known use for are read-only.
_MOST_ENTRIES_SEARCHED = 2000
_MOST_COPIED_BYTES = 64 * 2**20


class OverlayTree:
    """Builds the tree at `root`. It fails where the job might write to a folder that can have no
    overlay; if `lenient`, only where that is the working folder, and others are read-only."""

    def __init__(self, spec: JobSpec, *, privileged: bool, lenient: bool = False) -> None:
        self._folder = f"{spec.folder}/{'lenient' if lenient else 'layers'}"
        self.root = f"{self._folder}/root"
        self.table = mounts.mount_table()
        self.shows_live_sockets = False
        self._spec = spec
        self._privileged = privileged
        self._lenient = lenient
        self._count = 0
        self._copied_bytes = 0
        self._wanted = _likely_written(spec)
        # Copying up a file of an unmapped owner or group fails, so these are copied beforehand.
        shared, self._seeds_suffice = ([], True) if privileged else _shared_files(spec)
        self._seeds = [] if privileged else self._wanted + shared

    def build(self) -> None:
        os.makedirs(self.root)
        mounts.bind(self.root, self.root)  # pivot_root wants a mount point.
        # Under the tracer a job could change nothing in a working folder in /dev/shm.
        if not (self._seeds_suffice or self._lenient or is_within(self._spec.cwd, "/dev/shm")):
            raise OSError(errno.EOVERFLOW, "the job may change files of another owner or group")
        self._show("/")

    def _show(self, folder: str) -> None:
        beneath = [p for p in self.table if p != folder and is_within(p, folder)]
        automatic = self.table.get(folder) == "autofs"
        if automatic or (beneath and not self._privileged):
            self._rebuild(folder, beneath, automatic=automatic)
            return
        try:
            self._cover(folder)
        except OSError:
            if not beneath:
                raise
            self._rebuild(folder, beneath, automatic=False)  # Root of a rootless container.
            return
        for point in beneath:
            if not any(point != other and is_within(point, other) for other in beneath):
                self.add(point, exists=True)

    def _rebuild(self, folder: str, beneath: list[str], *, automatic: bool) -> None:
        # Looking into an automounter's folder would mount everything that it lists.
        names = set() if automatic else {entry.name for entry in entries(folder)}
        for path in (*beneath, *self._wanted):  # A folder may be passable but not listable.
            if path != folder and is_within(path, folder):
                names.add(path[len(folder) :].lstrip("/").partition("/")[0])
        for name in sorted(names):
            self.add(os.path.join(folder, name))
        copy_times_and_mode(os.stat(folder), self.root + folder, also=stat.S_IRWXU)

    def add(self, path: str, *, exists: bool = False) -> None:
        """Show one of the host's files or folders in the tree."""
        target = self.root + path
        if self.table.get(path) == "autofs" and self._matters(path):  # It would look empty.
            raise OSError(errno.EMEDIUMTYPE, f"{path} is on autofs")
        if path in KERNEL_FOLDERS or (self.table.get(path) == "autofs" and not self._needs(path)):
            os.makedirs(target, exist_ok=True)
            return
        try:
            status = os.lstat(path)
        except OSError:  # Gone, or closed to this user anyway.
            return
        if stat.S_ISDIR(status.st_mode):
            os.makedirs(target, exist_ok=True)
            if os.access(path, os.X_OK):
                self._show(path)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(path), target)
        elif stat.S_ISREG(status.st_mode) and (exists or not self._copy(path, target, status)):
            if not exists:
                os.close(os.open(target, os.O_CREAT | os.O_WRONLY))
            mounts.bind_read_only(path, target, {})

    def _needs(self, folder: str) -> bool:
        return any(is_within(path, folder) for path in self._wanted)

    def _matters(self, folder: str) -> bool:
        """Whether the job should be traced, so that it can use this folder as it really would."""
        if self._lenient or any(is_within(folder, other) for other in KERNEL_FOLDERS):
            return False
        if self.table.get(folder) != "autofs" and os.statvfs(folder).f_flag & os.ST_RDONLY:
            return False
        if any(is_within(folder, other) for other in _SYSTEM_FOLDERS):
            return self._needs(folder)
        return True

    def _cover(self, folder: str) -> None:
        target = self.root + folder
        if self._count < _MOST_OVERLAYS or self._needs(folder):
            try:
                self._overlay(folder, target)
            except OSError:
                if is_within(self._spec.cwd, folder) or self._matters(folder):
                    raise
            else:
                return
        kernel.mount(folder, target, None, mounts.MS_BIND)
        mounts.make_read_only(target)
        self.shows_live_sockets |= self.table.get(folder) not in _WITHOUT_SOCKETS

    def _overlay(self, folder: str, target: str) -> None:
        for layer, known in ((folder, LOWER_LAYERS), (self._folder, UPPER_LAYERS)):
            if (kind := mounts.file_system_of(layer, self.table)) not in known:
                raise OSError(errno.EMEDIUMTYPE, f"{layer} is on {kind}")
        self._count += 1
        upper, work = (f"{self._folder}/{part}{self._count}" for part in ("upper", "work"))
        os.mkdir(upper)
        os.mkdir(work)
        self._seed(folder, upper)
        # Descriptors spare us the escaping of commas and colons in paths.
        fds = [os.open(path, os.O_PATH) for path in (folder, upper, work)]
        layers = "lowerdir={},upperdir={},workdir={}".format(*(f"/proc/self/fd/{n}" for n in fds))
        options = ",redirect_dir=on" if self._privileged else ",userxattr"
        # Unmounting syncs the whole disk unless the overlay is volatile. But that makes fsync
        # free and the job too fast, so the working folder's overlay is not volatile.
        choices = (
            [options] if is_within(self._spec.cwd, folder) else [options + ",volatile", options]
        )
        if self._privileged:
            choices.append(",userxattr")  # Root of a rootless container.
        try:
            for choice in choices:
                try:
                    kernel.mount("overlay", target, "overlay", mounts.MS_NODEV, layers + choice)
                    return
                except OSError:
                    if choice == choices[-1]:
                        raise
        finally:
            for fd in fds:
                os.close(fd)

    def _seed(self, folder: str, upper: str) -> None:
        made = {folder: os.stat(folder)}
        for seed in self._seeds:
            if seed == folder or not is_within(seed, folder):
                continue
            path = folder
            with suppress(OSError):
                for name in seed[len(folder) + 1 :].split("/"):
                    path = f"{path}/{name}"
                    if path in made:
                        continue
                    status = os.lstat(path)
                    if stat.S_ISDIR(status.st_mode):
                        os.mkdir(upper + path[len(folder) :])
                        made[path] = status
                    elif stat.S_ISREG(status.st_mode) and _is_foreign(status):
                        self._copy(path, upper + path[len(folder) :], status)
        for path, status in made.items():
            copy = upper + path[len(folder) :]
            if self._privileged:
                with suppress(OSError):
                    os.chown(copy, status.st_uid, status.st_gid)
            copy_times_and_mode(status, copy, also=stat.S_IRWXU)

    def _copy(self, path: str, target: str, status: os.stat_result) -> bool:
        if status.st_size > SMALL_FILE_BYTES or self._copied_bytes > _MOST_COPIED_BYTES:
            return False
        try:
            copy_file(path, target)
        except OSError:
            return False
        self._copied_bytes += status.st_size
        return True


def _likely_written(spec: JobSpec) -> list[str]:
    """The usual places, and the paths in the job's arguments and environment."""
    words = [value for value in spec.env.values() if value.startswith("/") and ":" not in value]
    words += [spec.channel, *_TEMPORARY, spec.env.get("HOME", "") + "/.cache"]
    return sorted({os.path.realpath(os.path.join(spec.cwd, w)) for w in words} | _named(spec))


def _named(spec: JobSpec) -> set[str]:
    """The working folder, and each argument taken as a path."""
    words = ["", *(word.rpartition("=")[2] for word in spec.command)]
    return {os.path.realpath(os.path.join(spec.cwd, word)) for word in words}


def _shared_files(spec: JobSpec) -> tuple[list[str], bool]:
    """What the job may write to but shares with another owner or group, as in a team's folder,
    and whether copying that beforehand is enough."""
    found: dict[str, os.stat_result] = {}
    suffice = not _looks_unmapped()
    others = sorted(filter(os.path.lexists, _named(spec) - {spec.cwd, "/", *_TEMPORARY}))
    for top in (spec.cwd, *others):
        shares = 1 if top == spec.cwd else len(others)
        shared, whole = _shared_beneath(top, max(_MOST_ENTRIES_SEARCHED // shares, 1))
        found |= shared
        suffice &= whole or not shared
    sizes = [status.st_size for status in found.values() if stat.S_ISREG(status.st_mode)]
    fit = max(sizes, default=0) <= SMALL_FILE_BYTES and sum(sizes) <= _MOST_COPIED_BYTES
    return list(found), suffice and fit


def _shared_beneath(top: str, most_entries: int) -> tuple[dict[str, os.stat_result], bool]:
    """Searches near the top only, and tells whether that was all."""
    found, paths, whole = {}, [top], True
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            copyable = is_folder or stat.S_ISREG(status.st_mode)
            # Anyone may write to a temporary folder, but not to what it holds.
            foreign = copyable and _is_foreign(status) and path not in _TEMPORARY
            if foreign and os.access(path, os.W_OK):
                found[path] = status
            if is_folder and not any(is_within(path, other) for other in KERNEL_FOLDERS):
                most = min(most_entries - len(paths), _MOST_ENTRIES_SEARCHED // 4)
                inside = entries(path, most=most + 1)
                whole &= len(inside) <= most
                paths += [entry.path for entry in inside[:most]]
    return found, whole


def _looks_unmapped() -> bool:
    """Unmapped owners show as `nobody`, so that user can't tell its files from theirs."""
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        with suppress(OSError), open(f"/proc/sys/kernel/overflow{kind}") as file:
            if int(file.read()) == own:
                return True
    return False


def _is_foreign(status: os.stat_result) -> bool:
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
