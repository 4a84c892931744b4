//! The system calls as data. Sizes are those of the kernel's x86-64 structures.

use racewit_format::Role;
use syscalls::Sysno;

use super::{Flow, irregular};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Int,
    Long,
    /// Passed on, but no part of the question: an address that is only a hint, or a timeout.
    Loose,
    Fd,
    /// The descriptor that a path is relative to.
    Directory,
    /// A thread id, which the kernel knows only as the process's id.
    Tid,
    Path,
    In(Length),
    Update(Length),
    /// A buffer that the kernel fills; the next argument counts elements of this size.
    Fill(u64),
    /// Data to send; the next argument is its length.
    Send,
    /// An array of `iovec`; the next argument is its length.
    Vectors(Flow),
    Message(Flow),
    /// An array of `mmsghdr`; the next argument is its length.
    Messages(Flow),
    /// A `struct ifconf`.
    Interfaces,
    /// A signal mask for the length of the call, or a pointer to one and its size.
    Mask,
    MaskPair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Fixed(u16),
    /// As many elements of this size as that argument says.
    Count(usize, u64),
    /// In the `int` that this argument points to.
    Behind(usize),
    /// An `fd_set` of as many bits as the first argument says.
    Bits,
    /// Encoded in an `ioctl` request.
    Request,
    /// A `long`, and as many bytes as that argument says.
    Headed(usize),
}

pub type Description = (Role, &'static [Argument]);

/// An input of a fixed size.
macro_rules! input {
    ($size:expr) => {
        Argument::In(Length::Fixed($size))
    };
}

/// A structure of a fixed size that the kernel may write.
macro_rules! output {
    ($size:expr) => {
        Argument::Update(Length::Fixed($size))
    };
}

pub(super) use {input, output};

#[rustfmt::skip]
pub fn describe(number: Sysno, arguments: &[u64; 6]) -> Description {
    use Argument::*;
    use Length::*;
    use Role::*;
    use Sysno::*;
    const READ: Flow = Flow::Fill(1);
    const STAT: Argument = output!(144);
    const TIME: Argument = output!(16);
    const FD_SET: Argument = Update(Bits);
    let open_role = |flags: u64| Open { creates: flags as i32 & (libc::O_CREAT | libc::O_TRUNC) != 0 };
    match number {
        read => (Input, &[Fd, Fill(1), Long]),
        pread64 => (Input, &[Fd, Fill(1), Long, Long]),
        readv => (Input, &[Fd, Vectors(READ), Int]),
        preadv => (Input, &[Fd, Vectors(READ), Int, Long]),
        preadv2 => (Input, &[Fd, Vectors(READ), Int, Long, Loose, Int]),
        getdents | getdents64 => (Input, &[Fd, Fill(1), Int]),
        recvfrom => (Input, &[Fd, Fill(1), Long, Int, Update(Behind(5)), output!(4)]),
        recvmsg => (Input, &[Fd, Message(READ), Int]),
        recvmmsg => (Input, &[Fd, Messages(Flow::Update), Int, Int, TIME]),
        accept => (Input, &[Fd, Update(Behind(2)), output!(4)]),
        accept4 => (Input, &[Fd, Update(Behind(2)), output!(4), Int]),
        mq_timedreceive => (Input, &[Fd, Fill(1), Long, output!(4), input!(16)]),

        write => (Output, &[Fd, Send, Long]),
        pwrite64 => (Output, &[Fd, Send, Long, Long]),
        writev => (Output, &[Fd, Vectors(Flow::In), Int]),
        pwritev => (Output, &[Fd, Vectors(Flow::In), Int, Long]),
        pwritev2 => (Output, &[Fd, Vectors(Flow::In), Int, Long, Loose, Int]),
        sendto => (Output, &[Fd, Send, Long, Int, In(Count(5, 1)), Int]),
        sendmsg => (Output, &[Fd, Message(Flow::In), Int]),
        sendmmsg => (Negotiate, &[Fd, Messages(Flow::In), Int, Int]),
        mq_timedsend => (Negotiate, &[Fd, In(Count(2, 1)), Long, Int, input!(16)]),
        sendfile => (Negotiate, &[Fd, Fd, output!(8), Long]),
        splice | copy_file_range => (Negotiate, &[Fd, output!(8), Fd, output!(8), Long, Int]),
        tee => (Negotiate, &[Fd, Fd, Long, Int]),
        connect => (Negotiate, &[Fd, In(Count(2, 1)), Int]),
        flock => (Negotiate, &[Fd, Int]),

        poll => (Poll, &[Update(Count(1, 8)), Int, Loose]),
        ppoll => (Poll, &[Update(Count(1, 8)), Int, TIME, Mask]),
        select => (Poll, &[Int, FD_SET, FD_SET, FD_SET, TIME]),
        pselect6 => (Poll, &[Int, FD_SET, FD_SET, FD_SET, TIME, MaskPair]),
        epoll_wait => (Poll, &[Fd, Fill(12), Int, Loose]),
        epoll_pwait => (Poll, &[Fd, Fill(12), Int, Loose, Mask]),
        epoll_pwait2 => (Poll, &[Fd, Fill(12), Int, input!(16), Mask]),

        open => (open_role(arguments[1]), &[Path, Int]),
        openat => (open_role(arguments[2]), &[Directory, Path, Int]),
        creat => (Open { creates: true }, &[Path]),
        openat2 => (Open { creates: true }, &[Directory, Path, In(Count(3, 1)), Long]),
        mq_open => (Open { creates: true }, &[Path, Int]),
        pipe => (Create, &[output!(8)]),
        pipe2 => (Create, &[output!(8), Int]),
        socketpair => (Create, &[Int, Int, Int, output!(8)]),
        socket => (Create, &[Int, Int, Int]),
        eventfd | epoll_create | epoll_create1 | inotify_init1 => (Create, &[Int]),
        eventfd2 | timerfd_create | pidfd_open => (Create, &[Int, Int]),
        pidfd_getfd => (Create, &[Int, Int, Int]),
        inotify_init => (Create, &[]),
        signalfd | signalfd4 => (Create, &[Int, input!(8)]),
        memfd_create => (Create, &[Path, Int]),
        dup => (Duplicate, &[Fd]),
        dup2 | dup3 => (Duplicate, &[Fd, Int]),
        close => (Close, &[Fd]),
        close_range => (Close, &[Int, Int, Int]),

        fstat => (Inspect, &[Fd, STAT]),
        newfstatat if arguments[3] as i32 & libc::AT_EMPTY_PATH != 0 && arguments[0] as i32 >= 0 => {
            (Inspect, &[Fd, Path, STAT, Int])
        }
        fstatfs => (Inspect, &[Fd, output!(120)]),
        getsockname | getpeername => (Inspect, &[Fd, Update(Behind(2)), output!(4)]),
        getsockopt => (Inspect, &[Fd, Int, Int, Update(Behind(4)), output!(4)]),
        fgetxattr => (Inspect, &[Fd, Path, Update(Count(3, 1)), Long]),
        flistxattr => (Inspect, &[Fd, Update(Count(2, 1)), Long]),
        timerfd_gettime => (Inspect, &[Fd, output!(32)]),
        fsync | fdatasync | syncfs | fadvise64 | readahead | sync_file_range => (Inspect, &[Fd]),
        mmap => (Inspect, &[Loose, Long, Int, Int, Fd, Long]),

        lseek | fallocate => (Control, &[Fd, Long, Int]),
        ftruncate => (Control, &[Fd, Long]),
        fchmod | listen | shutdown | inotify_rm_watch => (Control, &[Fd, Int]),
        fchown => (Control, &[Fd, Int, Int]),
        bind => (Control, &[Fd, In(Count(2, 1)), Int]),
        setsockopt => (Control, &[Fd, Int, Int, In(Count(4, 1)), Int]),
        epoll_ctl => (Control, &[Fd, Int, Int, Loose]),
        timerfd_settime => (Control, &[Fd, Int, input!(32), output!(32)]),
        inotify_add_watch | fsetxattr | fremovexattr => (Control, &[Fd, Path]),
        mq_getsetattr => (Control, &[Fd, input!(64), output!(64)]),
        pidfd_send_signal => (Control, &[Fd, Int]),
        ioctl => irregular::ioctl(arguments[1] as u32),
        fcntl => irregular::fcntl(arguments[1] as i32),

        stat | lstat => (Lookup, &[Path, STAT]),
        newfstatat => (Lookup, &[Directory, Path, STAT, Int]),
        statx => (Lookup, &[Directory, Path, Int, Int, output!(256)]),
        statfs => (Lookup, &[Path, output!(120)]),
        access => (Lookup, &[Path, Int]),
        faccessat | faccessat2 => (Lookup, &[Directory, Path, Int]),
        readlink => (Lookup, &[Path, Fill(1), Int]),
        readlinkat => (Lookup, &[Directory, Path, Fill(1), Int]),
        getcwd => (Lookup, &[Fill(1), Long]),
        getxattr | lgetxattr => (Lookup, &[Path, Path, Update(Count(3, 1)), Long]),
        listxattr | llistxattr => (Lookup, &[Path, Update(Count(2, 1)), Long]),

        unlink | rmdir | chdir | chroot | mkdir | mknod | chmod | chown | lchown | truncate | utime | utimes
        | mq_unlink => (Rename, &[Path]),
        rename | link | symlink | setxattr | lsetxattr | removexattr | lremovexattr => (Rename, &[Path, Path]),
        unlinkat | mkdirat | mknodat | fchmodat | fchmodat2 | fchownat | utimensat | futimesat => (Rename, &[Directory, Path]),
        renameat | renameat2 | linkat => (Rename, &[Directory, Path, Directory, Path]),
        symlinkat => (Rename, &[Path, Directory, Path]),
        fchdir => (Rename, &[Directory]),

        clock_gettime => (Clock, &[Int, TIME]),
        gettimeofday => (Clock, &[TIME, output!(8)]),
        time => (Clock, &[output!(8)]),

        getuid | geteuid | getgid | getegid | getppid | getpgrp | sync => (Query, &[]),
        getpgid | getsid | sched_get_priority_max | sched_get_priority_min => (Query, &[Int]),
        getresuid | getresgid => (Query, &[output!(4), output!(4), output!(4)]),
        getgroups => (Query, &[Int, Update(Count(0, 4))]),
        capget => (Query, &[output!(8), output!(24)]),
        uname => (Query, &[output!(390)]),
        sysinfo => (Query, &[output!(112)]),
        times => (Query, &[output!(32)]),
        getrusage => (Query, &[Int, output!(144)]),
        getrlimit => (Query, &[Int, output!(16)]),
        prlimit64 => (if arguments[2] == 0 { Query } else { Process }, &[Tid, Int, input!(16), output!(16)]),
        getrandom => (Query, &[Fill(1), Long]),
        getcpu => (Query, &[output!(4), output!(4)]),
        clock_getres => (Query, &[Int, TIME]),
        sched_getaffinity => (Query, &[Tid, Int, Update(Count(1, 1))]),
        sched_setaffinity | sched_setparam | sched_setscheduler | sched_setattr | sched_getscheduler => (Query, &[Tid]),
        sched_getparam => (Query, &[Tid, output!(4)]),
        sched_getattr => (Query, &[Tid, Update(Count(2, 1)), Int]),
        sched_rr_get_interval => (Query, &[Tid, TIME]),
        getpriority | setpriority | ioprio_get | ioprio_set => (Query, &[Int, Tid]),
        prctl => irregular::prctl(arguments[0] as i32),

        setsid => (Process, &[]),
        setuid | setgid | setfsuid | setfsgid | umask | alarm | timer_delete | timer_getoverrun | personality
        | setgroups | setrlimit | msgget | semget => (Process, &[Int]),
        setreuid | setregid | setpgid => (Process, &[Int, Int]),
        setresuid | setresgid => (Process, &[Int, Int, Int]),
        capset => (Process, &[output!(8), input!(24)]),
        kill | rt_sigqueueinfo | tkill => (Process, &[Tid, Int]),
        tgkill | rt_tgsigqueueinfo => (Process, &[Int, Tid, Int]),
        rt_sigpending => (Process, &[output!(8)]),
        getitimer | timer_gettime => (Process, &[Int, output!(32)]),
        setitimer => (Process, &[Int, input!(32), output!(32)]),
        timer_create => (Process, &[Int, output!(64), output!(4)]),
        timer_settime => (Process, &[Int, Int, input!(32), output!(32)]),
        msync => (Process, &[Loose, Long, Int]),
        semctl => irregular::semctl(arguments[2] as i32),
        shmget => (Process, &[Int, Long, Int]),
        shmat => (Process, &[Int, Loose, Int]),
        shmctl => irregular::shmctl(arguments[1] as i32),
        mq_notify => (Control, &[Fd, Loose]),
        msgctl => irregular::msgctl(arguments[1] as i32),
        adjtimex => (Process, &[output!(208)]),
        clock_adjtime => (Process, &[Int, output!(208)]),

        wait4 => (Await, &[Int, output!(4), Int, output!(144)]),
        waitid => (Await, &[Int, Int, output!(128), Int, output!(144)]),
        semop | semtimedop => (Await, &[Int, In(Count(2, 6)), Int]),
        msgsnd => (Await, &[Int, In(Headed(2)), Long, Int]),
        msgrcv => (Await, &[Int, Update(Headed(2)), Long, Long, Int]),
        futex => irregular::shared_futex(arguments[1] as i32),

        fork | vfork => (Fork, &[]),
        clone => irregular::clone(arguments[0]),
        execve => (Exec, &[Path]),
        execveat => (Exec, &[Directory, Path, Loose, Loose, Int]),
        _ => (Unsupported, &[]),
    }
}
