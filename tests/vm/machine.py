"""Boots a Debian kernel under QEMU, with no network, and runs a script there as root.

The guest's root is a small new disk. It gets this machine's /usr and this Python read-only, so no
system image is built. Its clock counts instructions, so a busy host does not change its timings.
"""

import lzma
import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = ("qemu-system-x86_64", "busybox", "modinfo", "mke2fs", "apt-get")
FILES = ("/usr/lib/systemd/user/dbus.socket", "/usr/lib/x86_64-linux-gnu/security/pam_systemd.so")
SEARCH = f"{os.defpath}:/usr/sbin"
CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forerun-vm"
MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4", "overlay")
LATER_MODULES = ("fuse",)
MODULE_FOLDERS = ("fs", "net/9p", "drivers/virtio", "drivers/block", "crypto", "lib")
SERVICE = """\
[Unit]
Wants=dbus.socket systemd-logind.service
After=dbus.socket systemd-logind.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/bin/sh /script
StandardOutput=tty
StandardError=tty
TTYPath=/dev/ttyS0
"""
LOGIN = "auth sufficient pam_permit.so\naccount sufficient pam_permit.so\n"
LOGIN += "session required pam_systemd.so\n"
SETTINGS = {
    "passwd": "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\n"
    "ada:x:1000:1000::/home/ada:/bin/sh\n",
    "group": "root:x:0:\nmessagebus:x:100:\nada:x:1000:\n",
    "subuid": "ada:100000:65536\n",
    "subgid": "ada:100000:65536\n",
    "hostname": "guest\n",
    "hosts": "127.0.0.1 localhost guest\n",
    "machine-id": "f" * 32 + "\n",
    "pam.d/other": LOGIN,
    "pam.d/systemd-user": LOGIN,
    "systemd/system/script.service": SERVICE,
}


def missing_programs():
    absent = [name for name in PROGRAMS if not shutil.which(name, path=SEARCH)]
    return absent + [path for path in FILES if not os.path.exists(path)]


def run(*command, **options):
    env = os.environ | {"PATH": SEARCH}
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, **options).stdout


def kernel(suite):
    """The folder of a Debian release's kernel. With no `suite`, the newest of this machine's."""
    folder = CACHE / (suite or "newest")
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        work, options = Path(name), ["-qq"]
        if suite:
            wanted = ("--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
            mirror = run("apt-get", "indextargets", *wanted, text=True).split()[0]
            (work / "lists/partial").mkdir(parents=True)
            (work / "list").write_text(f"deb {mirror} {suite} main\n")
            options += [f"-oDir::Etc::sourcelist={work}/list", "-oDir::Etc::sourceparts=-"]
            options += [f"-oDir::State::lists={work}/lists", f"-oDir::Cache={work}"]
            run("apt-get", *options, "update")
        # Besides linux-image-amd64, a release may offer a later series, as linux-image-6.12-amd64.
        found = run(
            "apt-cache", *options[1:], "search", "-n", r"^linux-image-[0-9]+\.[0-9]+-amd64$"
        )
        newest = (found.decode().split() or ["linux-image-amd64"])[0]
        package = run("apt-cache", *options[1:], "depends", newest, text=True).split()[2]
        run("apt-get", *options, "download", package, cwd=work, stderr=subprocess.DEVNULL)
        parts = " ".join(f"'*/kernel/{part}/*'" for part in MODULE_FOLDERS)
        unpack = f"dpkg-deb --fsys-tarfile *.deb | tar x --wildcards '*/vmlinuz-*' {parts}"
        run("sh", "-c", unpack, cwd=work)
        (made := work / "made").mkdir()
        next(work.rglob("vmlinuz-*")).rename(made / "vmlinuz")
        files = {path.name.split(".")[0].replace("-", "_"): path for path in work.rglob("*.ko*")}
        for module in (*MODULES, *LATER_MODULES):
            order = dict.fromkeys(_unpack_module(module, files, made))
            (made / f"{module}.order").write_text(" ".join(order))
        made.rename(folder)
    return folder


def _unpack_module(name, files, folder):
    """Yields the files to load, in order. A module that is built into the kernel has none."""
    if path := files.get(name.replace("-", "_")):
        data = path.read_bytes()
        target = folder / f"{name}.ko"
        target.write_bytes(lzma.decompress(data) if path.suffix == ".xz" else data)
        for other in filter(
            None, run("modinfo", "-F", "depends", target, text=True).strip().split(",")
        ):
            yield from _unpack_module(other, files, folder)
        yield target.name


def boot(suite, options, script):
    """Yields the console's lines. `load MODULE` in the script loads one of LATER_MODULES."""
    folder = kernel(suite)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        _make_disk(work, folder, script)
        _make_initial_files(work, folder)
        words = f"console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off nokaslr {options} "
        words += (
            "init_on_alloc=0 cryptomgr.notests systemd.unit=script.service systemd.show_status=0"
        )
        command = [
            *("nice", "-n", "19", "qemu-system-x86_64", "-nodefaults", "-display", "none"),
            *("-accel", "tcg", "-icount", "shift=0", "-cpu", "Nehalem", "-smp", "1", "-m", "2G"),
            *("-nic", "none", "-serial", "stdio", "-no-reboot", "-append", words),
            *("-kernel", folder / "vmlinuz", "-initrd", work / "initrd"),
            *("-drive", f"file={work}/disk,format=raw,if=virtio,cache=unsafe"),
        ]
        for tag, path in enumerate(_shared()):
            share = f"local,path={path},mount_tag=s{tag},security_model=none,readonly=on"
            command += ["-virtfs", share]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace"
        ) as qemu:
            try:
                yield from qemu.stdout
            finally:
                qemu.kill()


def _shared():
    packages = [path for path in (*site.getsitepackages(), *sys.path) if path.endswith("-packages")]
    paths = sorted({"/usr", sys.prefix, sys.base_prefix, *filter(os.path.isdir, packages)})
    return [p for p in paths if not any(p.startswith(other + "/") for other in paths)]


def _make_disk(work, folder, script):
    root = work / "root"
    for name in ("proc", "sys", "dev", "run", "tmp", "var/tmp", "var/lib", "home/ada", "root"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name, text in SETTINGS.items():
        (root / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "etc" / name).write_text(text)
    run("cp", "-a", "/etc/alternatives", "/etc/ld.so.cache", root / "etc")
    (root / "etc/os-release").symlink_to("../usr/lib/os-release")
    for unit in Path("/usr/lib/systemd/system/sysinit.target.wants").iterdir():
        if unit.name != "systemd-journald.service":  # The rest would only slow the boot.
            (root / "etc/systemd/system" / unit.name).symlink_to("/dev/null")
    for kind in ("system", "user"):
        for generator in Path(f"/usr/lib/systemd/{kind}-generators").glob("*"):
            (masks := root / f"etc/systemd/{kind}-generators").mkdir(exist_ok=True)
            (masks / generator.name).symlink_to("/dev/null")
    run(sys.executable, "-m", "compileall", "-q", CHECKOUT / "src")
    (root / "forerun").mkdir()
    run("cp", "-a", *(CHECKOUT / n for n in ("src", "tests", "pyproject.toml")), root / "forerun")
    shutil.copytree(folder, root / "modules", ignore=shutil.ignore_patterns("vmlinuz"))
    (root / "script").write_text(
        "load() { for m in $(cat /modules/$1.order); do insmod /modules/$m 2>&-; done; }\n"
        "chmod 1777 /tmp /var/tmp; chown -R ada:ada /home/ada /forerun\n" + script
    )
    run("mke2fs", "-qt", "ext4", "-O", "^has_journal", "-d", root, work / "disk", "4G")


def _make_initial_files(work, folder):
    (top := work / "initial").mkdir()
    shutil.copy(shutil.which("busybox"), top)
    order = dict.fromkeys(f for m in MODULES for f in (folder / f"{m}.order").read_text().split())
    for name in order:
        shutil.copy(folder / name, top)
    steps = [f"insmod /{name}" for name in order]
    steps += ["mkdir -p /dev /new", "mount -t devtmpfs dev /dev", "mount -t ext4 /dev/vda /new"]
    for tag, path in enumerate(_shared()):
        options = "ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144"
        steps += [f"mkdir -p '/new{path}'", f"mount -t 9p -o {options} s{tag} '/new{path}'"]
    lines = ["#!/busybox sh", *(f"/busybox {step}" for step in steps)]
    lines.append("exec /busybox switch_root /new /usr/lib/systemd/systemd\n")
    (top / "init").write_text("\n".join(lines))
    (top / "init").chmod(0o755)
    pack = "busybox find . | busybox cpio -o -H newc > ../initrd"
    run("sh", "-c", pack, cwd=top, stderr=subprocess.DEVNULL)
