"""The mount table, and bind mounts."""

import os

from forerun.sandbox.helper import kernel

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_UNBINDABLE, MS_PRIVATE = 1 << 12, 1 << 14, 1 << 17, 1 << 18
MS_SLAVE = 1 << 19
# Only these are known to bear an overlay. Others may accept one and then fail its reads, and GPFS
# can panic the node.
UPPER_LAYERS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs")
LOWER_LAYERS = (*UPPER_LAYERS, "overlay", "ramfs", "rootfs", "squashfs", "erofs", "iso9660")


def mount_table() -> dict[str, str]:
    """The type of file system at each mount point."""
    table = {}
    with open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            fields = line.split(b" ")
            first, *escaped = fields[4].split(b"\\")
            point = first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in escaped)
            table[os.fsdecode(point)] = os.fsdecode(fields[fields.index(b"-") + 1])
    return table


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it. Both are absolute and normalised."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def file_system_of(path: str, table: dict[str, str]) -> str:
    """The type of the file system that holds a real path."""
    return table.get(max((p for p in table if is_within(path, p)), key=len, default=""), "")


def bind(source: str, target: str) -> None:
    """Show `source` and the mounts beneath it at `target`."""
    kernel.mount(source, target, None, MS_BIND | MS_REC)


def bind_read_only(source: str, target: str, table: dict[str, str]) -> None:
    """Like `bind`, with every mount read-only. Devices can still be written to."""
    bind(source, target)
    make_read_only(target)
    for point, kind in table.items():
        if point != source and is_within(point, source) and kind != "autofs":
            inner = target + point[len(source.rstrip("/")) :]
            if os.path.exists(inner) and not os.statvfs(inner).f_flag & os.ST_RDONLY:
                make_read_only(inner)


def make_read_only(point: str) -> None:
    # A user namespace may not clear these flags, and statvfs numbers them as mount does.
    locked = os.statvfs(point).f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC)
    kernel.mount(None, point, None, MS_BIND | MS_REMOUNT | MS_RDONLY | locked)
