// Helpers for the generated programs that test the kernel model.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) ({ long result_ = (long)(call); assert(result_ >= 0); result_; })
#define WAIT_UNTIL(condition) while (!(condition)) usleep(10000)
#define BUFFER ((char[256]){0})
#define STATUS(function, file) ({ struct stat status_; CHECK(function(file, &status_)); status_; })
#define ADDRESS(o) (struct sockaddr *)&(o)->address, (o)->address_length

// The kernel objects of one test. Only its setup writes the fields.
struct objects {
    int fd[4], id;
    char path[48], other_path[48];
    void *pointer;
    struct sockaddr_storage address;
    socklen_t address_length;
};

static void name_objects(struct objects *o, int index)
{
    snprintf(o->path, sizeof o->path, "file-%d-%d", getpid(), index);
    snprintf(o->other_path, sizeof o->other_path, "other-%d-%d", getpid(), index);
    struct sockaddr_un *address = (struct sockaddr_un *)&o->address;
    address->sun_family = AF_UNIX;
    strcpy(address->sun_path, o->path);
    o->address_length = sizeof *address;
}

static int create_file(const char *path, int flags) { return CHECK(open(path, flags | O_CREAT, 0600)); }

// Returns a socket that is bound to the path of `o`, or to a free loopback port that it stores in `o`.
static int bind_socket(struct objects *o, int family, int type)
{
    int fd = CHECK(socket(family, type, 0));
    if (family == AF_INET) {
        *(struct sockaddr_in *)&o->address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        o->address_length = sizeof(struct sockaddr_in);
    }
    CHECK(bind(fd, ADDRESS(o)));
    if (family == AF_INET)
        CHECK(getsockname(fd, (struct sockaddr *)&o->address, &o->address_length));
    return fd;
}

static int listen_on_socket(struct objects *o, int family, int backlog)
{
    int fd = bind_socket(o, family, SOCK_STREAM);
    CHECK(listen(fd, backlog));
    return fd;
}

static int connect_socket(struct objects *o, int type)
{
    int fd = CHECK(socket(o->address.ss_family, type, 0));
    CHECK(connect(fd, ADDRESS(o)));
    return fd;
}

// Connects fd[1] to fd[0] through a listener.
static void connect_locally(struct objects *o, int family)
{
    o->fd[2] = listen_on_socket(o, family, 1);
    o->fd[1] = connect_socket(o, SOCK_STREAM);
    o->fd[0] = CHECK(accept(o->fd[2], NULL, NULL));
}

static int watch_with_epoll(int fd, int events)
{
    int epoll_fd = CHECK(epoll_create1(0));
    CHECK(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.fd = fd}}));
    return epoll_fd;
}

static int wait_with_epoll(int epoll_fd, int timeout) { return epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, timeout); }

static int wait_with_poll(int fd, int events, int timeout) { return poll(&(struct pollfd){fd, events}, 1, timeout); }

static int wait_with_select(int fd)
{
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    return select(fd + 1, &set, NULL, NULL, NULL);
}

static int query_int(int fd, unsigned long request)
{
    int value;
    CHECK(ioctl(fd, request, &value));
    return value;
}

static int get_option(int fd, int option)
{
    int value;
    CHECK(getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof value}));
    return value;
}

// Writes pieces of `size` bytes to `fd` until it is full.
static void fill_buffer(int fd, int size)
{
    static char bytes[4096];
    CHECK(fcntl(fd, F_SETFL, O_NONBLOCK));
    while (write(fd, bytes, size) > 0) {}
    CHECK(fcntl(fd, F_SETFL, 0));
}

static void drain_buffer(int fd)
{
    char bytes[4096];
    for (int count = 0; count < 64 && wait_with_poll(fd, POLLIN, 0) == 1; count++)
        CHECK(read(fd, bytes, sizeof bytes));
}

static int is_listed(const char *name)
{
    DIR *directory = opendir(".");
    struct dirent *entry;
    while ((entry = readdir(directory)) && strcmp(entry->d_name, name) != 0) {}
    closedir(directory);
    return entry != NULL;
}

static int lock_file(int fd, int command, int type)
{
    struct flock lock = {.l_type = type};
    return fcntl(fd, command, &lock) < 0 ? -1 : lock.l_type;
}

// Blocks `signal` in this thread and in those that it creates.
static sigset_t *block_signal(int signal)
{
    sigset_t *set = calloc(1, sizeof *set);
    sigaddset(set, signal);
    sigprocmask(SIG_BLOCK, set, NULL);
    return set;
}

// Sends `fd` through `socket_fd`, or with an `fd` of -1 receives a descriptor and returns it.
static int pass_descriptor(int socket_fd, int fd)
{
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof fd)]; } control;
    memset(&control, 0, sizeof control);
    control.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = {NULL, 0, &(struct iovec){BUFFER, 1}, 1, &control, sizeof control};
    CHECK(fd < 0 ? recvmsg(socket_fd, &message, 0) : sendmsg(socket_fd, &message, 0));
    memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static long read_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

// Returns a connection from a child process, which sends one request after `delay` microseconds and awaits the reply.
static int accept_client(struct objects *o, int delay)
{
    int listener_fd = listen_on_socket(o, AF_INET, 1);
    if (fork() == 0) {
        int fd = connect_socket(o, SOCK_STREAM);
        usleep(delay);
        _exit(write(fd, "?", 1) != 1 || read(fd, BUFFER, 256) < 1);
    }
    return CHECK(accept(listener_fd, NULL, NULL));
}
