//! Ways in which one thread or process can make another wait through the kernel. Each is C code over the
//! `struct objects *o` of `kernel_calls.c`.

/// After any one of `setups`, none of `observers` returns before one of `publishers` has begun.
pub struct Mechanism {
    pub name: &'static str,
    pub setups: &'static [&'static str],
    pub publishers: &'static [&'static str],
    pub observers: &'static [&'static str],
    /// Whether it also works between a parent and a child that inherits the objects.
    pub crosses_processes: bool,
    pub cleanup: &'static str,
}

type Code = &'static [&'static str];

const fn local(name: &'static str, setups: Code, publishers: Code, observers: Code) -> Mechanism {
    Mechanism { name, setups, publishers, observers, crosses_processes: false, cleanup: "" }
}

const fn shared(name: &'static str, setups: Code, publishers: Code, observers: Code) -> Mechanism {
    Mechanism { crosses_processes: true, ..local(name, setups, publishers, observers) }
}

impl Mechanism {
    const fn with_cleanup(self, cleanup: &'static str) -> Mechanism {
        Mechanism { cleanup, ..self }
    }
}

const FILE: Code = &[
    "o->fd[0] = create_file(o->path, O_RDWR); o->fd[1] = create_file(o->path, O_RDONLY); o->fd[2] = create_file(o->path, O_WRONLY | O_APPEND);",
];
const PIPE: &str = "CHECK(pipe(o->fd));";
const STREAM_PAIR: &str = "CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, o->fd));";
const DATAGRAM_PAIR: &str = "CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, o->fd));";
const PACKET_PAIR: &str = "CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, o->fd));";
const TCP: &str = "connect_locally(o, AF_INET);";
const UNIX: &str = "connect_locally(o, AF_UNIX);";
const FIFO: &str = "CHECK(mkfifo(o->path, 0600)); o->fd[0] = CHECK(open(o->path, O_RDWR)); o->fd[1] = CHECK(open(o->path, O_WRONLY));";
const SEMAPHORE: Code = &["o->id = CHECK(semget(IPC_PRIVATE, 1, 0600));"];
const WRITE_FILE: &str = r#"CHECK(write(o->fd[2], "x", 1));"#;
const WRITE: Code = &[
    r#"CHECK(write(o->fd[1], "1234567\n", 8));"#,
    r#"CHECK(writev(o->fd[1], &(struct iovec){"1234567\n", 8}, 1));"#,
    r#"int copy_fd = CHECK(dup(o->fd[1])); CHECK(write(copy_fd, "1234567\n", 8));"#,
];
const AWAIT_READABLE: Code = &[
    "CHECK(read(o->fd[0], BUFFER, 256));",
    "CHECK(fcntl(o->fd[0], F_SETFL, O_NONBLOCK)); WAIT_UNTIL(read(o->fd[0], BUFFER, 256) >= 0);",
    "wait_with_poll(o->fd[0], POLLIN, -1);",
    "WAIT_UNTIL(wait_with_poll(o->fd[0], POLLIN, 0) == 1);",
    "wait_with_select(o->fd[0]);",
    "wait_with_epoll(watch_with_epoll(o->fd[0], EPOLLIN), -1);",
    "int epoll_fd = watch_with_epoll(o->fd[0], EPOLLIN | EPOLLET); WAIT_UNTIL(wait_with_epoll(epoll_fd, 1) == 1);",
    "wait_with_poll(watch_with_epoll(o->fd[0], EPOLLIN | EPOLLONESHOT), POLLIN, -1);",
];

#[rustfmt::skip]
pub const MECHANISMS: &[Mechanism] = &[
    // Files and their metadata.
    shared("file_size", FILE,
        &[WRITE_FILE, r#"CHECK(write(o->fd[0], "x", 1));"#, r#"CHECK(pwrite(o->fd[0], "x", 1, 0));"#, "CHECK(ftruncate(o->fd[0], 1));",
          "CHECK(truncate(o->path, 1));", r#"FILE *file = fopen(o->path, "a"); fputc('x', file); fclose(file);"#,
          r#"CHECK(sendfile(o->fd[0], CHECK(open("/proc/self/exe", O_RDONLY)), NULL, 1));"#],
        &["WAIT_UNTIL(pread(o->fd[1], BUFFER, 1, 0) == 1);", "WAIT_UNTIL(read(o->fd[1], BUFFER, 1) == 1);",
          "WAIT_UNTIL(STATUS(fstat, o->fd[1]).st_size);", "WAIT_UNTIL(STATUS(fstat, o->fd[2]).st_size);", "WAIT_UNTIL(STATUS(stat, o->path).st_size);",
          "WAIT_UNTIL(lseek(o->fd[1], 0, SEEK_END));", "WAIT_UNTIL(query_int(o->fd[1], FIONREAD));",
          "struct statx status; WAIT_UNTIL(statx(AT_FDCWD, o->path, 0, STATX_SIZE, &status) == 0 && status.stx_size);"]),
    shared("log_file", FILE, &[WRITE_FILE], &["WAIT_UNTIL(pread(o->fd[1], BUFFER, 1, 0) == 1);", "WAIT_UNTIL(STATUS(stat, o->path).st_size);"]),
    shared("truncation", &[r#"o->fd[0] = create_file(o->path, O_RDWR); CHECK(write(o->fd[0], "x", 1));"#],
        &["CHECK(open(o->path, O_WRONLY | O_TRUNC));", "CHECK(creat(o->path, 0600));", "CHECK(truncate(o->path, 0));"],
        &["WAIT_UNTIL(pread(o->fd[0], BUFFER, 1, 0) == 0);", "WAIT_UNTIL(STATUS(fstat, o->fd[0]).st_size == 0);"]),
    shared("file_offset", FILE, &["CHECK(lseek(o->fd[0], 1, SEEK_SET));", r#"CHECK(write(o->fd[0], "x", 1));"#], &["WAIT_UNTIL(lseek(o->fd[0], 0, SEEK_CUR));"]),
    shared("linked_file",
        &["o->fd[2] = create_file(o->path, O_WRONLY); CHECK(link(o->path, o->other_path));",
          "o->fd[2] = create_file(o->path, O_WRONLY); CHECK(symlink(o->path, o->other_path));",
          "o->fd[2] = create_file(o->path, O_WRONLY); CHECK(rename(o->path, o->other_path));"],
        &[WRITE_FILE], &["WAIT_UNTIL(STATUS(stat, o->other_path).st_size);", "int fd = create_file(o->other_path, O_RDONLY); WAIT_UNTIL(read(fd, BUFFER, 1));"]),
    shared("mapped_file",
        &["o->fd[0] = create_file(o->path, O_RDWR); CHECK(ftruncate(o->fd[0], 1)); o->pointer = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, o->fd[0], 0);"],
        &[r#"CHECK(pwrite(o->fd[0], "x", 1, 0));"#, "__atomic_store_n((char *)o->pointer, 1, __ATOMIC_SEQ_CST);"],
        &["char byte; WAIT_UNTIL(pread(o->fd[0], &byte, 1, 0) == 1 && byte);", "WAIT_UNTIL(__atomic_load_n((char *)o->pointer, __ATOMIC_SEQ_CST));"]),
    shared("new_name", &["o->fd[0] = create_file(o->other_path, O_RDWR);"],
        &["create_file(o->path, O_WRONLY);", "CHECK(mkdir(o->path, 0700));", "CHECK(mkfifo(o->path, 0600));", "CHECK(symlink(o->other_path, o->path));",
          "CHECK(link(o->other_path, o->path));", "CHECK(rename(o->other_path, o->path));", "bind_socket(o, AF_UNIX, SOCK_DGRAM);"],
        &["WAIT_UNTIL(access(o->path, F_OK) == 0);", "WAIT_UNTIL(lstat(o->path, &(struct stat){0}) == 0);", "WAIT_UNTIL(open(o->path, O_PATH) >= 0);",
          "WAIT_UNTIL(is_listed(o->path));", "WAIT_UNTIL(chmod(o->path, 0700) == 0);", "WAIT_UNTIL(rename(o->path, o->path) == 0);"]),
    shared("dangling_link", &["CHECK(symlink(o->other_path, o->path));"], &["create_file(o->other_path, O_WRONLY);", "CHECK(mkdir(o->other_path, 0700));"],
        &["WAIT_UNTIL(access(o->path, F_OK) == 0);", "WAIT_UNTIL(open(o->path, O_RDONLY) >= 0);"]),
    shared("removed_name", FILE, &["CHECK(unlink(o->path));", "CHECK(unlinkat(AT_FDCWD, o->path, 0));", "CHECK(rename(o->path, o->other_path));"],
        &["WAIT_UNTIL(access(o->path, F_OK) != 0);", "WAIT_UNTIL(open(o->path, O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0);",
          "WAIT_UNTIL(mkdir(o->path, 0700) == 0);", "WAIT_UNTIL(!is_listed(o->path));"]),
    shared("link_count", FILE, &["CHECK(unlink(o->path));", "CHECK(link(o->path, o->other_path));", "create_file(o->other_path, O_WRONLY); CHECK(rename(o->other_path, o->path));"],
        &["WAIT_UNTIL(STATUS(fstat, o->fd[0]).st_nlink != 1);", "WAIT_UNTIL(STATUS(fstat, o->fd[2]).st_nlink != 1);"]),
    shared("empty_directory", &[r#"CHECK(mkdir(o->path, 0700)); o->fd[0] = CHECK(open(o->path, O_RDONLY)); CHECK(mkdirat(o->fd[0], "entry", 0700));"#],
        &[r#"CHECK(unlinkat(o->fd[0], "entry", AT_REMOVEDIR));"#, r#"CHECK(renameat(o->fd[0], "entry", AT_FDCWD, o->other_path));"#],
        &["WAIT_UNTIL(rmdir(o->path) == 0);", r#"WAIT_UNTIL(faccessat(o->fd[0], "entry", F_OK, 0) != 0);"#]),
    shared("file_mode", FILE, &["CHECK(chmod(o->path, 0700));", "CHECK(fchmod(o->fd[0], 0700));"],
        &["WAIT_UNTIL(access(o->path, X_OK) == 0);", "WAIT_UNTIL(STATUS(stat, o->path).st_mode & 0100);", "WAIT_UNTIL(STATUS(fstat, o->fd[2]).st_mode & 0100);"]),
    shared("file_time", FILE, &["CHECK(utimes(o->path, (struct timeval[2]){{1}, {1}}));", "CHECK(futimens(o->fd[0], (struct timespec[2]){{1}, {1}}));"],
        &["WAIT_UNTIL(STATUS(stat, o->path).st_mtime == 1);", "WAIT_UNTIL(STATUS(fstat, o->fd[1]).st_mtime == 1);"]),
    shared("seal", &[r#"o->fd[0] = CHECK(memfd_create("sealed", MFD_ALLOW_SEALING));"#], &["CHECK(fcntl(o->fd[0], F_ADD_SEALS, F_SEAL_WRITE));"],
        &["WAIT_UNTIL(fcntl(o->fd[0], F_GET_SEALS));", r#"WAIT_UNTIL(pwrite(o->fd[0], "x", 1, 0) < 0);"#]),
    shared("watch", &["o->fd[2] = create_file(o->path, O_RDWR); o->fd[0] = CHECK(inotify_init()); CHECK(inotify_add_watch(o->fd[0], o->path, IN_ALL_EVENTS));"],
        &[WRITE_FILE, "CHECK(open(o->path, O_RDONLY));", "CHECK(fchmod(o->fd[2], 0700));", "CHECK(unlink(o->path));"], AWAIT_READABLE),

    // Locks.
    local("flock", &["o->fd[0] = create_file(o->path, O_RDWR); o->fd[1] = create_file(o->path, O_RDWR); CHECK(flock(o->fd[1], LOCK_EX));"],
        &["CHECK(flock(o->fd[1], LOCK_UN));", "CHECK(close(o->fd[1]));", "CHECK(dup2(o->fd[0], o->fd[1]));"],
        &["CHECK(flock(o->fd[0], LOCK_EX));", "WAIT_UNTIL(flock(o->fd[0], LOCK_SH | LOCK_NB) == 0);"]),
    local("record_lock", &["o->fd[0] = create_file(o->path, O_RDWR); o->fd[1] = create_file(o->path, O_RDWR); CHECK(lock_file(o->fd[1], F_OFD_SETLK, F_WRLCK));"],
        &["CHECK(lock_file(o->fd[1], F_OFD_SETLK, F_UNLCK));", "CHECK(close(o->fd[1]));"],
        &["CHECK(lock_file(o->fd[0], F_OFD_SETLKW, F_WRLCK));", "WAIT_UNTIL(lock_file(o->fd[0], F_OFD_GETLK, F_WRLCK) == F_UNLCK);"]),

    // Streams.
    shared("channel_data", &[PIPE, STREAM_PAIR, DATAGRAM_PAIR, PACKET_PAIR, "o->fd[0] = o->fd[1] = CHECK(eventfd(0, 0));"], WRITE, AWAIT_READABLE),
    shared("connection_data", &[TCP, UNIX], WRITE, AWAIT_READABLE),
    shared("stream_data",
        &[FIFO, "o->fd[0] = bind_socket(o, AF_INET, SOCK_DGRAM); o->fd[1] = connect_socket(o, SOCK_DGRAM);",
          "o->fd[0] = bind_socket(o, AF_UNIX, SOCK_DGRAM); o->fd[1] = connect_socket(o, SOCK_DGRAM);", "CHECK(pipe2(o->fd, O_DIRECT));"],
        WRITE, AWAIT_READABLE),
    shared("socket_calls", &[STREAM_PAIR, DATAGRAM_PAIR, TCP],
        &[r#"CHECK(send(o->fd[1], "x", 1, MSG_NOSIGNAL));"#, r#"CHECK(sendmmsg(o->fd[1], &(struct mmsghdr){{.msg_iov = &(struct iovec){"x", 1}, 1}}, 1, 0));"#],
        &["CHECK(recv(o->fd[0], BUFFER, 1, MSG_PEEK));", "WAIT_UNTIL(recv(o->fd[0], BUFFER, 1, MSG_DONTWAIT) == 1);", "WAIT_UNTIL(query_int(o->fd[0], FIONREAD));",
          "CHECK(recvmsg(o->fd[0], &(struct msghdr){.msg_iov = &(struct iovec){BUFFER, 1}, 1}, 0));"]),
    local("end_of_stream", &[PIPE, STREAM_PAIR, PACKET_PAIR, TCP, UNIX], &["CHECK(close(o->fd[1]));", "CHECK(dup2(0, o->fd[1]));", "CHECK(close_range(o->fd[1], o->fd[1], 0));"], AWAIT_READABLE),
    shared("shutdown", &[STREAM_PAIR, TCP, UNIX], &["CHECK(shutdown(o->fd[1], SHUT_WR));", "CHECK(shutdown(o->fd[1], SHUT_RDWR));", "CHECK(shutdown(o->fd[0], SHUT_RD));"], AWAIT_READABLE),
    local("closed_reader", &[STREAM_PAIR, UNIX, TCP], &["CHECK(close(o->fd[0]));"], &[r#"WAIT_UNTIL(send(o->fd[1], "x", 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EAGAIN);"#]),
    shared("buffer_space",
        &["CHECK(pipe(o->fd)); fill_buffer(o->fd[1], 4096);", "CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, o->fd)); fill_buffer(o->fd[1], 4096);",
          "CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, o->fd)); fill_buffer(o->fd[1], 4096);", "connect_locally(o, AF_UNIX); fill_buffer(o->fd[1], 4096);",
          "o->fd[0] = bind_socket(o, AF_UNIX, SOCK_DGRAM); o->fd[1] = connect_socket(o, SOCK_DGRAM); fill_buffer(o->fd[1], 4096);"],
        &["drain_buffer(o->fd[0]);"], &[r#"CHECK(write(o->fd[1], "x", 1));"#, "wait_with_poll(o->fd[1], POLLOUT, -1);", "wait_with_epoll(watch_with_epoll(o->fd[1], EPOLLOUT), -1);"]),
    shared("drained_buffer",
        &[r#"CHECK(pipe(o->fd)); CHECK(write(o->fd[1], "x", 1));"#, r#"connect_locally(o, AF_UNIX); CHECK(write(o->fd[1], "x", 1));"#,
          r#"CHECK(mkfifo(o->path, 0600)); o->fd[0] = CHECK(open(o->path, O_RDWR)); CHECK(write(o->fd[0], "x", 1));"#],
        &["CHECK(read(o->fd[0], BUFFER, 1));"], &["WAIT_UNTIL(wait_with_poll(o->fd[0], POLLIN, 0) == 0);", "WAIT_UNTIL(query_int(o->fd[0], FIONREAD) == 0);"]),
    shared("fifo_open", &["CHECK(mkfifo(o->path, 0600));"], &["CHECK(open(o->path, O_RDONLY));"], &["CHECK(open(o->path, O_WRONLY));", "WAIT_UNTIL(open(o->path, O_WRONLY | O_NONBLOCK) >= 0);"]),
    local("descriptor_passing", &[STREAM_PAIR, DATAGRAM_PAIR, UNIX], &["pass_descriptor(o->fd[1], 0);"], &["CHECK(pass_descriptor(o->fd[0], -1));"]),
    local("epoll_interest", &["o->fd[0] = CHECK(epoll_create1(0)); o->fd[1] = CHECK(eventfd(1, 0));", "o->fd[0] = CHECK(epoll_create1(0)); o->fd[1] = bind_socket(o, AF_INET, SOCK_DGRAM);"],
        &["CHECK(epoll_ctl(o->fd[0], EPOLL_CTL_ADD, o->fd[1], &(struct epoll_event){EPOLLIN | EPOLLOUT}));"],
        &["wait_with_epoll(o->fd[0], -1);", "wait_with_poll(o->fd[0], POLLIN, -1);", "WAIT_UNTIL(epoll_ctl(o->fd[0], EPOLL_CTL_DEL, o->fd[1], NULL) == 0);"]),

    // Sockets.
    shared("connect", &["o->fd[0] = listen_on_socket(o, AF_INET, 1);", "o->fd[0] = listen_on_socket(o, AF_UNIX, 1);"], &["connect_socket(o, SOCK_STREAM);"],
        &["CHECK(accept(o->fd[0], NULL, NULL));", "wait_with_poll(o->fd[0], POLLIN, -1);", "wait_with_epoll(watch_with_epoll(o->fd[0], EPOLLIN), -1);"]),
    shared("listen", &["o->fd[0] = bind_socket(o, AF_INET, SOCK_STREAM);", "o->fd[0] = bind_socket(o, AF_UNIX, SOCK_STREAM);"], &["CHECK(listen(o->fd[0], 1));"],
        &["int fd = CHECK(socket(o->address.ss_family, SOCK_STREAM, 0)); WAIT_UNTIL(connect(fd, ADDRESS(o)) == 0);", "WAIT_UNTIL(get_option(o->fd[0], SO_ACCEPTCONN));"]),
    shared("backlog", &["o->fd[0] = listen_on_socket(o, AF_UNIX, 0); connect_socket(o, SOCK_STREAM);"], &["CHECK(accept(o->fd[0], NULL, NULL));", "CHECK(listen(o->fd[0], 4));"], &["connect_socket(o, SOCK_STREAM);"]),
    local("free_address", &["o->address.ss_family = AF_UNIX; ((struct sockaddr_un *)&o->address)->sun_path[0] = 0; o->fd[1] = bind_socket(o, AF_UNIX, SOCK_STREAM);",
                            "((struct sockaddr_un *)&o->address)->sun_path[0] = 0; o->fd[1] = listen_on_socket(o, AF_UNIX, 1);"],
        &["CHECK(close(o->fd[1]));"], &["int fd = CHECK(socket(AF_UNIX, SOCK_STREAM, 0)); WAIT_UNTIL(bind(fd, ADDRESS(o)) == 0);"]),
    shared("socket_option", &[STREAM_PAIR, TCP, "o->fd[0] = listen_on_socket(o, AF_INET, 1);", "o->fd[0] = CHECK(socket(AF_INET, SOCK_DGRAM, 0));"],
        &["CHECK(setsockopt(o->fd[0], SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)));"], &["WAIT_UNTIL(get_option(o->fd[0], SO_KEEPALIVE));"]),
    shared("status_flag", &[PIPE, TCP, FIFO, "o->fd[0] = create_file(o->path, O_RDWR);", "o->fd[0] = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));", r#"o->fd[0] = CHECK(open("/dev/null", O_RDWR));"#],
        &["CHECK(fcntl(o->fd[0], F_SETFL, O_NONBLOCK));", "CHECK(ioctl(o->fd[0], FIONBIO, &(int){1}));"], &["WAIT_UNTIL(fcntl(o->fd[0], F_GETFL) & O_NONBLOCK);"]),

    // System V and POSIX IPC.
    shared("semaphore", SEMAPHORE, &["CHECK(semop(o->id, &(struct sembuf){0, 1, 0}, 1));", "CHECK(semctl(o->id, 0, SETVAL, 1));", "CHECK(semctl(o->id, 0, SETALL, &(unsigned short){1}));"],
        &["CHECK(semop(o->id, &(struct sembuf){0, -1, 0}, 1));", "WAIT_UNTIL(semop(o->id, &(struct sembuf){0, -1, IPC_NOWAIT}, 1) == 0);", "WAIT_UNTIL(semctl(o->id, 0, GETVAL));"])
        .with_cleanup("CHECK(semctl(o->id, 0, IPC_RMID));"),
    shared("semaphore_waiter", SEMAPHORE, &["CHECK(semop(o->id, &(struct sembuf){0, -1, 0}, 1));"], &["WAIT_UNTIL(semctl(o->id, 0, GETNCNT)); CHECK(semctl(o->id, 0, SETVAL, 1));"])
        .with_cleanup("CHECK(semctl(o->id, 0, IPC_RMID));"),
    shared("system_v_message", &["o->id = CHECK(msgget(IPC_PRIVATE, 0600));"], &["CHECK(msgsnd(o->id, (long[2]){1}, 1, 0));"],
        &["CHECK(msgrcv(o->id, (long[2]){0}, 1, 0, 0));", "struct msqid_ds status; WAIT_UNTIL(msgctl(o->id, IPC_STAT, &status) == 0 && status.msg_qnum);"])
        .with_cleanup("CHECK(msgctl(o->id, IPC_RMID, NULL));"),
    shared("posix_message", &["o->path[0] = '/'; o->fd[0] = CHECK(mq_open(o->path, O_RDWR | O_CREAT, 0600, &(struct mq_attr){0, 1, 8})); CHECK(mq_unlink(o->path));"],
        &[r#"CHECK(mq_send(o->fd[0], "x", 1, 0));"#],
        &["CHECK(mq_receive(o->fd[0], BUFFER, 8, NULL));", "wait_with_poll(o->fd[0], POLLIN, -1);", "struct mq_attr status; WAIT_UNTIL(mq_getattr(o->fd[0], &status) == 0 && status.mq_curmsgs);"]),

    // Timers and signals.
    shared("timer_descriptor", &["o->fd[0] = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));"], &["CHECK(timerfd_settime(o->fd[0], 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL));"], AWAIT_READABLE),
    local("interval_timer", &[""], &["alarm(1000);", "CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {1000}}, NULL));"],
        &["struct itimerval timer; WAIT_UNTIL(getitimer(ITIMER_REAL, &timer) == 0 && timer.it_value.tv_sec);"]).with_cleanup("alarm(0);"),
    local("signal", &["o->pointer = block_signal(SIGALRM); o->fd[0] = CHECK(signalfd(-1, o->pointer, 0));"],
        &["CHECK(kill(getpid(), SIGALRM));", "CHECK(sigqueue(getpid(), SIGALRM, (union sigval){0}));", "ualarm(100, 0);"],
        &["CHECK(sigwaitinfo(o->pointer, NULL));", "CHECK(read(o->fd[0], BUFFER, 256));", "sigset_t set; WAIT_UNTIL(sigpending(&set) == 0 && sigismember(&set, SIGALRM)); CHECK(read(o->fd[0], BUFFER, 256));"]),
    local("signal_action", &["signal(SIGUSR2, SIG_DFL);"], &["signal(SIGUSR2, SIG_IGN);"], &["struct sigaction action; WAIT_UNTIL(sigaction(SIGUSR2, NULL, &action) == 0 && action.sa_handler == SIG_IGN);"]),

    // Children.
    local("child_exit", &["CHECK(pipe(o->fd)); if ((o->id = CHECK(fork())) == 0) _exit(read(o->fd[0], BUFFER, 1) < 0);"], &[r#"CHECK(write(o->fd[1], "x", 1));"#, "CHECK(kill(o->id, SIGKILL));"],
        &["CHECK(waitpid(o->id, NULL, 0));", "WAIT_UNTIL(waitpid(o->id, NULL, WNOHANG) > 0);", "CHECK(waitid(P_PID, o->id, &(siginfo_t){0}, WEXITED));",
          "wait_with_poll(CHECK(syscall(SYS_pidfd_open, o->id, 0)), POLLIN, -1);"]),

    // The process's own state.
    local("working_directory", &["CHECK(mkdir(o->path, 0700)); o->fd[0] = CHECK(open(o->path, O_RDONLY));"], &["CHECK(chdir(o->path));", "CHECK(fchdir(o->fd[0]));"],
        &["WAIT_UNTIL(access(o->path, F_OK) != 0);", "char path[4096]; WAIT_UNTIL(strstr(getcwd(path, sizeof path), o->path));"]).with_cleanup(r#"CHECK(chdir(".."));"#),
    local("resource_limit", &["struct rlimit limit; getrlimit(RLIMIT_SIGPENDING, &limit); o->id = limit.rlim_cur > 1000 ? 1000 : limit.rlim_cur - 1;"],
        &["CHECK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){o->id, o->id}));"], &["struct rlimit limit; WAIT_UNTIL(getrlimit(RLIMIT_SIGPENDING, &limit) == 0 && limit.rlim_cur == o->id);"]),
    local("scheduling_policy", &["CHECK(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}));"], &["CHECK(sched_setscheduler(getpid(), SCHED_BATCH, &(struct sched_param){0}));"],
        &["WAIT_UNTIL(sched_getscheduler(getpid()) == SCHED_BATCH);"]),
    local("new_descriptor", &["o->fd[0] = CHECK(fcntl(0, F_DUPFD, 200)); CHECK(close(o->fd[0])); sprintf(o->path, \"/proc/self/fd/%d\", o->fd[0]);"],
        &["CHECK(dup2(0, o->fd[0]));", "CHECK(fcntl(0, F_DUPFD, o->fd[0]));"], &["WAIT_UNTIL(fcntl(o->fd[0], F_GETFD) >= 0);", "WAIT_UNTIL(readlink(o->path, BUFFER, 256) > 0);"]),
    local("free_number", &["o->fd[0] = CHECK(eventfd(0, 0));", "o->fd[0] = create_file(o->path, O_RDWR);"], &["CHECK(close(o->fd[0]));"],
        &["for (int fd; (fd = CHECK(dup(0))) != o->fd[0]; usleep(10000)) close(fd);", r#"for (int fd; (fd = CHECK(open("/dev/null", O_RDONLY))) != o->fd[0]; usleep(10000)) close(fd);"#]),
    local("memory_protection", &["o->pointer = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); CHECK(pipe(o->fd)); o->fd[2] = create_file(o->path, O_RDWR);"],
        &["CHECK(mprotect(o->pointer, 1, PROT_READ | PROT_WRITE));"],
        &["WAIT_UNTIL(write(o->fd[1], o->pointer, 1) == 1);", "WAIT_UNTIL(write(o->fd[2], o->pointer, 1) == 1);", "WAIT_UNTIL(uname(o->pointer) == 0);",
          "WAIT_UNTIL(fstat(o->fd[2], o->pointer) == 0);", "WAIT_UNTIL(getrandom(o->pointer, 1, 0) == 1);"]),
    local("unmapping", &["o->pointer = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);"], &["CHECK(munmap(o->pointer, 1));"],
        &["WAIT_UNTIL(msync(o->pointer, 1, MS_ASYNC) != 0);", "WAIT_UNTIL(mincore(o->pointer, 1, (unsigned char *)BUFFER) != 0);"]),
];
