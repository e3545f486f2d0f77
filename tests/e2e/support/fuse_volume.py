"""A FUSE daemon that mirrors a directory, with a flaw of a real volume: fuse_volume.py FLAW BACKING MOUNT.

late_quota    as NFS: writes succeed, and `close` reports that a file has passed the volume's 1 MB
object_store  as an S3 mount: no rename, link, chmod or resizing; a file is written once, from its start
"""

import errno
import os
import sys
from pathlib import Path

from fusepy import FUSE, FuseOSError, Operations

QUOTA = 1_000_000


class Mirror(Operations):
    def __init__(self, backing):
        self.backing = backing

    def __call__(self, operation, path, *arguments):
        return super().__call__(operation, self.backing + path, *arguments)

    chmod, chown, mkdir, rmdir, unlink = os.chmod, os.chown, os.mkdir, os.rmdir, os.unlink

    def getattr(self, path, handle=None):
        status = os.lstat(path)
        return {f"st_{key}": getattr(status, f"st_{key}") for key in "ino mode nlink uid gid size".split()}

    def readdir(self, path, handle):
        return [".", "..", *os.listdir(path)]

    def open(self, path, flags):
        return os.open(path, flags)

    def create(self, path, mode):
        return os.open(path, os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, handle):
        return os.pread(handle, size, offset)

    def write(self, path, data, offset, handle):
        return os.pwrite(handle, data, offset)

    def truncate(self, path, length, handle=None):
        os.truncate(path, length)

    def rename(self, path, new):
        os.rename(path, self.backing + new)

    def release(self, path, handle):
        os.close(handle)


class LateQuota(Mirror):
    def __init__(self, backing):
        super().__init__(backing)
        self.sizes = {}  # Of each handle's file, when it was last known to fit.

    def write(self, path, data, offset, handle):
        self.sizes.setdefault(handle, os.fstat(handle).st_size)
        return super().write(path, data, offset, handle)

    def flush(self, path, handle):
        fitted = self.sizes.pop(handle, None)
        files = {status.st_ino: status.st_size for status in map(os.stat, Path(self.backing).iterdir())}
        if fitted is not None and sum(files.values()) > QUOTA:
            os.ftruncate(handle, fitted)
            raise FuseOSError(errno.ENOSPC)


class ObjectStore(Mirror):
    def lacking(self, *_):
        raise FuseOSError(errno.ENOSYS)

    rename = link = chmod = chown = truncate = lacking

    def open(self, path, flags):
        if flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_TRUNC:
            raise FuseOSError(errno.EPERM)
        return super().open(path, flags)

    def create(self, path, mode):
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)

    def write(self, path, data, offset, handle):
        if offset != os.fstat(handle).st_size:
            raise FuseOSError(errno.EINVAL)
        return super().write(path, data, offset, handle)


flaw, backing, mount = sys.argv[1:]
volume = {"late_quota": LateQuota, "object_store": ObjectStore}[flaw](backing)
options = {"attr_timeout": 0, "entry_timeout": 0, "atomic_o_trunc": True, "big_writes": True, "use_ino": True}
FUSE(volume, mount, foreground=True, nothreads=True, direct_io=True, allow_other=True, **options)
