"""A Debian system with systemd as process 1, in namespaces of its own.

What it writes vanishes with it. Outside it uses one new cgroup, below the caller's, and an image
that is built once and kept in /var/cache.
"""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.rig import until
from workerd.linux import processes

CACHE = Path("/var/cache/workerd-tests")
PACKAGES = (
    "systemd,systemd-sysv,dbus,python3,procps,logrotate,supervisor,php-cli,rpm,acl,"
    "exim4-daemon-light,php-laravel-framework"
)
# With no apt, no manuals and no syncs, the image is built much sooner.
OPTIONS = [
    "--variant=essential",
    f"--include={PACKAGES}",
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("man", "doc", "locale")),
]
# These would reach for the machine's kernel or console, or act at a time of their own.
MASKED = (
    "console-getty.service getty.target timers.target dev-hugepages.mount "
    "proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount sys-kernel-config.mount "
    "sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service "
    "systemd-modules-load.service systemd-pstore.service systemd-random-seed.service "
    "systemd-sysctl.service exim4.service"
)
ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
WITHOUT_THE_HARDWARE = [
    "setpriv",
    "--bounding-set=-sys_module,-sys_rawio,-sys_time,-syslog,-wake_alarm,-audit_control,-audit_read",
]


def cached(name, inputs, build):
    """The folder that `build` fills. It runs again only when the bytes `inputs` change."""
    folder = CACHE / f"{name}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            for outdated in CACHE.glob(f"{name}-*"):
                shutil.rmtree(outdated)
            build(CACHE / f"{name}-draft")
            (CACHE / f"{name}-draft").rename(folder)
    return folder


def image():
    return cached("image", f"{OPTIONS} {MASKED}".encode(), _build_image)


def _build_image(root):
    subprocess.run(["unshare", "--mount", "mmdebstrap", *OPTIONS, "bookworm", root], check=True)
    (root / "etc/dpkg/dpkg.cfg.d/99mmdebstrap").unlink()  # workerd is installed whole
    units = root / "etc/systemd/system"
    for unit in MASKED.split():
        (units / unit).symlink_to(os.devnull)
    (units / "multi-user.target.wants/supervisor.service").unlink()
    (root / "etc/hostname").write_text("box\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost box\n")


def own_cgroup():
    mounts = subprocess.check_output(["findmnt", "-nf", "-t", "cgroup2", "-o", "TARGET"], text=True)
    return Path(mounts.strip() + Path("/proc/self/cgroup").read_text().partition("0::")[2].strip())


class Box:
    def __init__(self, scratch):
        init = [Path(__file__).with_name("box_init.sh"), image(), scratch]
        self._cgroup = own_cgroup() / f"workerd-box-{os.urandom(4).hex()}"
        (self._cgroup / "commands").mkdir(parents=True)
        namespaces = ["--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup"]
        self._process = subprocess.Popen(
            [
                *self._join("."),
                "unshare",
                *namespaces,
                "--kill-child",
                *WITHOUT_THE_HARDWARE,
                *init,
            ],
            stdin=subprocess.DEVNULL,
            env=ENV,
            start_new_session=True,
        )

    def __enter__(self):
        try:
            (self._pid,) = until(lambda: processes.children(self._process.pid))
            until(lambda: Path(f"/proc/{self._pid}/comm").read_text() == "systemd\n")
            until(lambda: self.succeeds("systemctl is-active multi-user.target dbus"), 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for pid in processes.children(self._process.pid):
            os.kill(pid, signal.SIGKILL)  # the kernel ends every process of its namespace
        self._process.wait()
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def _join(self, cgroup):
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self._cgroup / cgroup / "cgroup.procs"]

    def attempt(self, script, user="root", input=b""):
        """Run shell code inside. Its stderr is in `stdout` too."""
        enter = ["nsenter", f"--target={self._pid}", "--all", "--root", "--wd"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        done = subprocess.run(
            [*self._join("commands"), *enter, *WITHOUT_THE_HARDWARE, *become, "sh", "-ec", script],
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=ENV,
        )
        done.stdout = done.stdout.decode().strip()
        return done

    def run(self, script, user="root", input=b""):
        done = self.attempt(script, user, input)
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout

    def refuses(self, script, user="root"):
        done = self.attempt(script, user)
        assert done.returncode != 0, f"{script}\n{done.stdout}"
        return done.stdout

    def succeeds(self, script):
        return self.attempt(script).returncode == 0

    def write(self, path, content):
        data = content.read_bytes() if isinstance(content, Path) else content.encode()
        self.run(f"umask 022; mkdir -p {os.path.dirname(path)}; cat >{path}", input=data)
