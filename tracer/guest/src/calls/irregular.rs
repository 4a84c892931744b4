//! System calls whose arguments depend on a request code.

use syscalls::Sysno;

use super::Role::*;
use super::table::Argument::{self, *};
use super::table::{Description, Length, input, output};

const UNKNOWN: Description = (Unsupported, &[]);

pub fn ioctl(request: u32) -> Description {
    use libc::*;
    const SIOCATMARK: u64 = 0x8905;
    const SIOCOUTQNSD: u64 = 0x894b;
    const SIOCGSTAMP: u64 = 0x8906;
    const SIOCGSTAMPNS: u64 = 0x8907;
    const FIGETBSZ: u64 = 2;
    const BLKROGET: u64 = 0x125e;
    const BLKGETSIZE: u64 = 0x1260;
    const BLKALIGNOFF: u64 = 0x127a;
    match u64::from(request) {
        TCGETS => (Inspect, &[Fd, Int, output!(36)]),
        TIOCGWINSZ | FIOQSIZE | BLKGETSIZE => (Inspect, &[Fd, Int, output!(8)]),
        SIOCGSTAMP | SIOCGSTAMPNS => (Inspect, &[Fd, Int, output!(16)]),
        FIONREAD | TIOCOUTQ | TIOCGPGRP | TIOCGSID | TIOCMGET | TIOCGETD | BLKSSZGET | SIOCATMARK
        | SIOCOUTQNSD | FIGETBSZ | BLKROGET | BLKIOMIN | BLKIOOPT | BLKALIGNOFF | BLKPBSZGET => {
            (Inspect, &[Fd, Int, output!(4)])
        }
        SIOCGIFNAME | SIOCGIFFLAGS | SIOCGIFADDR | SIOCGIFDSTADDR | SIOCGIFBRDADDR | SIOCGIFNETMASK
        | SIOCGIFMETRIC | SIOCGIFMTU | SIOCGIFHWADDR | SIOCGIFINDEX | SIOCGIFTXQLEN | SIOCGIFMAP => {
            (Inspect, &[Fd, Int, output!(40)])
        }
        SIOCGIFCONF => (Inspect, &[Fd, Int, Interfaces]),
        FIONBIO | FIOASYNC | TIOCSPGRP | TIOCPKT | TIOCSETD | TIOCMSET | TIOCMBIS | TIOCMBIC => {
            (Control, &[Fd, Int, input!(4)])
        }
        TCSETS | TCSETSW | TCSETSF | TIOCSWINSZ | FIOCLEX | FIONCLEX | TIOCSCTTY | TIOCNOTTY | TIOCEXCL
        | TIOCNXCL | TCFLSH | TCSBRK | TCXONC | TIOCGPTPEER | TCSBRKP | TIOCSBRK | TIOCCBRK | FICLONE
        | FICLONERANGE => (Control, &[Fd, Int, Loose]),
        // These families keep to the size in the request, and hold no pointers.
        _ => match (request >> 8 & 0xff) as u8 {
            b'T' | b'f' | b'X' | b'R' | b'v' | 0x12 if request >> 30 != 0 => {
                let argument: &[Argument] = match request >> 31 {
                    0 => &[Fd, Int, In(Length::Request)],
                    _ => &[Fd, Int, Update(Length::Request)],
                };
                (Control, argument)
            }
            _ => UNKNOWN,
        },
    }
}

/// Whether the call is one that programs do without, as they must on older kernels, in containers
/// and on other file systems. If so, this is the error that they get there.
pub fn declined(number: Sysno, [first, second, ..]: [u64; 6]) -> Option<i32> {
    use Sysno::*;
    const FS_IOC_FIEMAP: u32 = 0xc020_660b;
    const SIOCETHTOOL: u32 = 0x8946;
    const BTRFS: u32 = 0x94;
    let unknown = |description: Description| description.0 == Unsupported;
    match number {
        // Each would let the kernel or another process change memory at a moment that no trace holds.
        rseq | clone3 | io_uring_setup | io_uring_enter | io_uring_register | io_setup | userfaultfd
        | futex_waitv | perf_event_open | pkey_alloc | pkey_free | pkey_mprotect | memfd_secret | mbind
        | set_mempolicy | get_mempolicy | move_pages | migrate_pages | remap_file_pages | process_madvise
        | process_vm_readv | process_vm_writev | vmsplice | bpf
        // A filter would bind the recorder too.
        | seccomp
        // Kernels can be built without these.
        | add_key | request_key | keyctl | kcmp | name_to_handle_at | open_by_handle_at | fanotify_init
        | quotactl | modify_ldt => Some(libc::ENOSYS),
        // Everything since Linux 5.1 that the table lacks.
        _ if number.id() > pidfd_send_signal.id() && unknown(super::table::describe(number, &[0; 6])) => Some(libc::ENOSYS),
        // A probe for the flag, such as Go's, whose child is to end without a signal.
        clone if first as i32 & libc::CLONE_PIDFD != 0 && unknown(self::clone(first)) => Some(libc::EINVAL),
        prctl if unknown(self::prctl(first as i32)) => Some(libc::EINVAL),
        ioctl if matches!(second as u32, FS_IOC_FIEMAP | SIOCETHTOOL) => Some(libc::EOPNOTSUPP),
        ioctl if second as u32 >> 8 & 0xff == BTRFS && unknown(self::ioctl(second as u32)) => Some(libc::ENOTTY),
        _ => None,
    }
}

pub fn fcntl(command: i32) -> Description {
    use libc::*;
    const F_SETSIG: i32 = 10;
    const F_GETSIG: i32 = 11;
    const F_SETOWN_EX: i32 = 15;
    const F_GETOWN_EX: i32 = 16;
    const F_DUPFD_QUERY: i32 = 1027;
    const F_GET_RW_HINT: i32 = 1035;
    const F_SET_RW_HINT: i32 = 1036;
    match command {
        F_DUPFD_QUERY => (Inspect, &[Fd, Int, Int]),
        F_DUPFD | F_DUPFD_CLOEXEC => (Duplicate, &[Fd, Int, Int]),
        F_GETFD | F_GETFL | F_GETOWN | F_GETSIG | F_GETLEASE | F_GETPIPE_SZ | F_GET_SEALS => {
            (Inspect, &[Fd, Int])
        }
        F_SETFD | F_SETFL | F_SETOWN | F_SETSIG | F_SETLEASE | F_NOTIFY | F_SETPIPE_SZ | F_ADD_SEALS => {
            (Control, &[Fd, Int, Int])
        }
        F_GETLK | F_OFD_GETLK => (Inspect, &[Fd, Int, output!(32)]),
        F_SETLK | F_OFD_SETLK => (Control, &[Fd, Int, input!(32)]),
        F_SETLKW | F_OFD_SETLKW => (Negotiate, &[Fd, Int, input!(32)]),
        F_GETOWN_EX | F_GET_RW_HINT => (Inspect, &[Fd, Int, output!(8)]),
        F_SETOWN_EX | F_SET_RW_HINT => (Control, &[Fd, Int, input!(8)]),
        _ => UNKNOWN,
    }
}

pub fn prctl(option: i32) -> Description {
    use libc::*;
    match option {
        PR_SET_NAME
        | PR_GET_DUMPABLE
        | PR_GET_KEEPCAPS
        | PR_GET_SECCOMP
        | PR_GET_SECUREBITS
        | PR_GET_NO_NEW_PRIVS
        | PR_GET_TIMERSLACK
        | PR_SET_TIMERSLACK
        | PR_GET_THP_DISABLE
        | PR_SET_THP_DISABLE
        | PR_SET_PTRACER
        | PR_MCE_KILL
        | PR_MCE_KILL_GET
        | PR_GET_TIMING
        | PR_TASK_PERF_EVENTS_DISABLE
        | PR_TASK_PERF_EVENTS_ENABLE => (Query, &[Int]),
        PR_GET_NAME => (Query, &[Int, output!(16)]),
        PR_CAPBSET_READ | PR_GET_SPECULATION_CTRL => (Query, &[Int, Int]),
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER | PR_GET_TSC => (Process, &[Int, output!(4)]),
        PR_SET_PDEATHSIG
        | PR_SET_DUMPABLE
        | PR_SET_KEEPCAPS
        | PR_SET_SECUREBITS
        | PR_SET_NO_NEW_PRIVS
        | PR_SET_CHILD_SUBREAPER
        | PR_CAPBSET_DROP
        | PR_CAP_AMBIENT
        | PR_SET_SPECULATION_CTRL => (Process, &[Int, Int]),
        _ => UNKNOWN,
    }
}

pub fn semctl(command: i32) -> Description {
    use libc::*;
    match command {
        IPC_RMID | IPC_SET | GETVAL | SETVAL | SETALL | GETPID | GETNCNT | GETZCNT => {
            (Process, &[Int, Int, Int])
        }
        IPC_STAT => (Process, &[Int, Int, Int, output!(104)]),
        _ => UNKNOWN,
    }
}

pub fn shmctl(command: i32) -> Description {
    use libc::*;
    match command {
        IPC_RMID | IPC_SET | SHM_LOCK | SHM_UNLOCK => (Process, &[Int, Int]),
        IPC_STAT => (Process, &[Int, Int, output!(112)]),
        _ => UNKNOWN,
    }
}

pub fn msgctl(command: i32) -> Description {
    use libc::*;
    match command {
        IPC_RMID | IPC_SET => (Process, &[Int, Int]),
        IPC_STAT | MSG_STAT => (Process, &[Int, Int, output!(120)]),
        IPC_INFO | MSG_INFO => (Process, &[Int, Int, output!(32)]),
        _ => UNKNOWN,
    }
}

/// A futex in memory that another process shares.
pub fn shared_futex(operation: i32) -> Description {
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => (Await, &[Long, Int, Int, input!(16)]),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => (Process, &[Long, Int, Int]),
        _ => UNKNOWN,
    }
}

/// A `clone` that makes a process. It shares nothing, or shares memory while its parent waits.
pub fn clone(flags: u64) -> Description {
    use libc::*;
    let ordinary = CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
    let rest = flags as i32 & !(ordinary | CLONE_VFORK | CLONE_PIDFD);
    let borrows_memory = rest == SIGCHLD | CLONE_VM && flags as i32 & CLONE_VFORK != 0;
    if rest == SIGCHLD || borrows_memory { (Fork, &[Int]) } else { UNKNOWN }
}
