"""The numbers of the system calls that the sandbox watches."""

from forerun.sandbox.helper.kernel import X86_64

# name:x86-64:aarch64. A call that aarch64 lacks has no third field.
_TABLE = """
open:2 creat:85 openat:257:56 openat2:437:437 truncate:76:45 chdir:80:49 ioctl:16:29
mkdir:83 mkdirat:258:34 mknod:133 mknodat:259:33 rmdir:84 unlink:87 unlinkat:263:35
rename:82 renameat:264:38 renameat2:316:276 link:86 linkat:265:37 symlink:88 symlinkat:266:36
chmod:90 fchmod:91:52 fchmodat:268:53 fchmodat2:452:452
chown:92 fchown:93:55 lchown:94 fchownat:260:54
utime:132 utimes:235 futimesat:261 utimensat:280:88
setxattr:188:5 lsetxattr:189:6 fsetxattr:190:7 setxattrat:463:463 file_setattr:469:469
removexattr:197:14 lremovexattr:198:15 fremovexattr:199:16 removexattrat:466:466
kill:62:129 tkill:200:130 tgkill:234:131 rt_sigqueueinfo:129:138 rt_tgsigqueueinfo:297:240
pidfd_send_signal:424:424 prlimit64:302:261 setpriority:141:140 sched_setparam:142:118
sched_setscheduler:144:119 sched_setaffinity:203:122 sched_setattr:314:274
socket:41:198 connect:42:203 bind:49:200 sendto:44:206 sendmsg:46:211 sendmmsg:307:269
shmget:29:194 shmat:30:196 shmctl:31:195 semget:64:190 semop:65:193 semctl:66:191
semtimedop:220:192 msgget:68:186 msgsnd:69:189 msgrcv:70:188 msgctl:71:187
mq_open:240:180 mq_unlink:241:181 add_key:248:217 request_key:249:218 keyctl:250:219
io_uring_setup:425:425 seccomp:317:277 prctl:157:167 ptrace:101:117 process_vm_writev:311:271
stat:4 lstat:6 newfstatat:262:79 statx:332:291 statfs:137:43 access:21 faccessat:269:48
faccessat2:439:439 readlink:89 readlinkat:267:78 getcwd:79:17 getdents:78 getdents64:217:61
execve:59:221 execveat:322:281 inotify_add_watch:254:27 lseek:8:62 mmap:9:222 file_getattr:468:468
getxattr:191:8 lgetxattr:192:9 listxattr:194:11 llistxattr:195:12 getxattrat:464:464
listxattrat:465:465 mount:165:40 chroot:161:51 pivot_root:155:41 setns:308:268 open_tree:428:428
move_mount:429:429 fsopen:430:430
"""
_COLUMN = 1 if X86_64 else 2

NUMBERS = {
    fields[0]: int(fields[_COLUMN])
    for fields in (entry.split(":") for entry in _TABLE.split())
    if len(fields) > _COLUMN
}
NAMES = {number: name for name, number in NUMBERS.items()}
