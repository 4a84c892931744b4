//! Programs that test the kernel model in both directions: hand-overs through the kernel, which are no races,
//! and races across calls that commute.

use fastrand::Rng;

use super::handover_table::{MECHANISMS, Mechanism};
use crate::Fixture;

/// Some calls, such as `fork`, end a commutation rule for the rest of the process. So a program has few
/// hand-overs, and most of them meet the model in its most permissive state.
const HANDOVERS_PER_PROGRAM: usize = 4;
/// How many programs with consecutive seeds use every mechanism once.
pub const PROGRAMS_PER_ROUND: u64 = MECHANISMS.len().div_ceil(HANDOVERS_PER_PROGRAM) as u64;
/// In microseconds. It makes one thread arrive first in most runs, and no verdict depends on it.
const DELAY: u32 = 3000;

fn choose<'c>(rng: &mut Rng, alternatives: &[&'c str]) -> &'c str {
    alternatives[rng.usize(..alternatives.len())]
}

/// Returns the C functions `setup_NAME`, `publish_NAME`, `observe_NAME` and `clean_up_NAME`.
fn generate_functions(rng: &mut Rng, mechanism: &Mechanism, name: &str) -> String {
    let bodies = [
        ("setup", choose(rng, mechanism.setups)),
        ("publish", choose(rng, mechanism.publishers)),
        ("observe", choose(rng, mechanism.observers)),
        ("clean_up", mechanism.cleanup),
    ];
    let functions =
        bodies.map(|(step, body)| format!("static void {step}_{name}(struct objects *o) {{ {body} }}\n"));
    format!("\nstatic struct objects {name};\n{}", functions.concat())
}

/// A thread writes a variable and publishes, and the main thread observes and reads it. With a `relay`, a child
/// process observes and publishes through that mechanism. With an argument, the program delays each write, so
/// that its assertion fails unless the hand-over holds.
fn generate_handover(
    rng: &mut Rng,
    index: usize,
    mechanism: &Mechanism,
    relay: Option<&Mechanism>,
) -> String {
    let (first, second) =
        (format!("{}_{index}", mechanism.name), relay.map(|relay| format!("{}_relay_{index}", relay.name)));
    let mut source = generate_functions(rng, mechanism, &first);
    let (mut setup, mut cleanup) = (String::new(), String::new());
    if let Some((relay, second)) = relay.zip(second.as_ref()) {
        source += &generate_functions(rng, relay, second);
        setup = format!(
            "name_objects(&{second}, 100 + {index}); setup_{second}(&{second});
    pid_t child = fork();
    if (child == 0) {{ observe_{first}(&{first}); publish_{second}(&{second}); _exit(0); }}"
        );
        cleanup = format!("waitpid(child, NULL, 0); clean_up_{second}(&{second});");
    }
    let observed = second.as_ref().unwrap_or(&first);
    let (publisher_delay, observer_delay) =
        *rng.choice(&[(0, 0), (DELAY, 0), (0, DELAY)]).expect("there are delays");
    source += &format!(
        "static int payload_{first};
static void *run_publisher_{index}(void *is_checking)
{{
    usleep(is_checking ? 5 * {DELAY} : {publisher_delay});
    payload_{first} = 42;
    publish_{first}(&{first});
    return NULL;
}}
static void run_test_{index}(long is_checking)
{{
    name_objects(&{first}, {index}); setup_{first}(&{first});
    {setup}
    pthread_t publisher;
    pthread_create(&publisher, NULL, run_publisher_{index}, (void *)is_checking);
    usleep(is_checking ? 0 : {observer_delay});
    observe_{observed}(&{observed});
    assert(payload_{first} == 42);
    pthread_join(publisher, NULL);
    {cleanup} clean_up_{first}(&{first});
}}
"
    );
    source
}

fn build_program(name: String, tests: impl Iterator<Item = String>) -> Fixture {
    let mut source = include_str!("kernel_calls.c").to_owned();
    let mut calls = String::new();
    for (index, test) in tests.enumerate() {
        source += &test;
        calls += &format!("    run_test_{index}(argc > 1);\n");
    }
    source += &format!("\nint main(int argc, char **argv)\n{{\n{calls}    return 0;\n}}\n");
    Fixture { name, source }
}

/// Returns a race-free program whose threads hand data over through random pairs of calls.
pub fn generate_handover_program(seed: u64) -> Fixture {
    let mut mechanisms: Vec<&Mechanism> = MECHANISMS.iter().collect();
    Rng::with_seed(seed / PROGRAMS_PER_ROUND).shuffle(&mut mechanisms);
    let relays: Vec<&Mechanism> = MECHANISMS.iter().filter(|mechanism| mechanism.crosses_processes).collect();
    let mut rng = Rng::with_seed(seed);
    let chosen = mechanisms
        .chunks(HANDOVERS_PER_PROGRAM)
        .nth((seed % PROGRAMS_PER_ROUND) as usize)
        .unwrap_or_default();
    let tests = chosen.iter().enumerate().map(|(index, mechanism)| {
        let has_relay = mechanism.crosses_processes && index + 1 == chosen.len();
        let relay = has_relay.then(|| relays[rng.usize(..relays.len())]);
        generate_handover(&mut rng, index, mechanism, relay)
    });
    build_program(format!("handovers_{seed}.c"), tests)
}

/// Calls that commute with each other: a name, the setup, and the calls. `count` is a
/// value that depends on the schedule.
type Operation = (&'static str, &'static str, &'static str);

/// These commute with all other operations.
const COMMON_OPERATIONS: &[Operation] = &[
    (
        "console",
        "",
        r#"printf("count %d\n", count); fflush(stdout); fprintf(stderr, "%ld\n", read_nanoseconds());"#,
    ),
    (
        "shared_log",
        r#"o->fd[0] = create_file("shared.log", O_WRONLY | O_APPEND);"#,
        r#"char line[32]; CHECK(write(o->fd[0], line, sprintf(line, "%*d\n", count % 9, count)));"#,
    ),
    ("clock", "", "read_nanoseconds(); time(NULL); clock(); usleep(10);"),
    (
        "random",
        "",
        r#"CHECK(getrandom(BUFFER, 8, 0)); int fd = CHECK(open("/dev/urandom", O_RDONLY)); CHECK(read(fd, BUFFER, 8)); close(fd);"#,
    ),
    (
        "queries",
        "",
        "getuid(); uname(&(struct utsname){0}); getrlimit(RLIMIT_STACK, &(struct rlimit){0}); sched_getaffinity(0, sizeof(cpu_set_t), &(cpu_set_t){0});",
    ),
    (
        "thread_name",
        "",
        r#"char name[16]; sprintf(name, "worker-%d", count); prctl(PR_SET_NAME, name); prctl(PR_GET_NAME, name);"#,
    ),
];
/// These commute in a process without children.
const FILE_OPERATIONS: &[Operation] = &[
    (
        "formatted_log",
        r#"o->fd[0] = create_file("formatted.log", O_WRONLY | O_APPEND);"#,
        r#"dprintf(o->fd[0], "%*d\n", count % 9, count);"#,
    ),
    (
        "reopened_log",
        "",
        r#"FILE *file = fopen("reopened.log", "a"); fprintf(file, "%*d\n", count % 9, count); fclose(file);"#,
    ),
    (
        "own_log",
        "",
        r#"FILE *file = fopen(o->path, "w"); fprintf(file, "%d\n", count); fflush(file); fsync(fileno(file)); fclose(file);"#,
    ),
    (
        "input_file",
        r#"CHECK(write(create_file(o->path, O_RDWR), "data\n", 5));"#,
        r#"FILE *file = fopen(o->path, "r"); fgets(BUFFER, 256, file); fclose(file);"#,
    ),
    (
        "temporary_file",
        "",
        r#"int fd = create_file(o->path, O_RDWR | O_EXCL); CHECK(write(fd, "x", 1)); CHECK(pread(fd, BUFFER, 1, 0)); close(fd); CHECK(rename(o->path, o->other_path)); STATUS(stat, o->other_path); CHECK(unlink(o->other_path));"#,
    ),
    (
        "pipe",
        "",
        "int fds[2]; CHECK(pipe(fds)); CHECK(write(fds[1], &count, 4)); wait_with_select(fds[0]); CHECK(read(fds[0], BUFFER, 4)); close(fds[0]); close(fds[1]);",
    ),
    (
        "local_connection",
        "connect_locally(o, AF_INET);",
        "CHECK(write(o->fd[1], &count, 4)); CHECK(read(o->fd[0], BUFFER, 4));",
    ),
    (
        "timer",
        "o->fd[0] = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));",
        "CHECK(timerfd_settime(o->fd[0], 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL)); wait_with_poll(o->fd[0], POLLIN, -1); CHECK(read(o->fd[0], BUFFER, 8));",
    ),
];
const CLIENT_OPERATIONS: &[Operation] = &[
    (
        "blocking_client",
        "o->fd[0] = accept_client(o, 1000);",
        r#"CHECK(read(o->fd[0], BUFFER, 256)); dprintf(o->fd[0], "%d", count);"#,
    ),
    (
        "epoll_client",
        "o->fd[0] = accept_client(o, 1000);",
        r#"CHECK(fcntl(o->fd[0], F_SETFL, O_NONBLOCK)); wait_with_epoll(watch_with_epoll(o->fd[0], EPOLLIN | EPOLLET), -1); while (read(o->fd[0], BUFFER, 256) > 0) {} CHECK(write(o->fd[0], "!", 1)); close(o->fd[0]);"#,
    ),
    (
        "poll_client",
        "o->fd[0] = accept_client(o, 1000);",
        r#"wait_with_poll(o->fd[0], POLLIN, -1); CHECK(recv(o->fd[0], BUFFER, 256, 0)); CHECK(send(o->fd[0], "!", 1, 0));"#,
    ),
];

/// The first thread writes a variable, then makes its calls. The second makes its calls, then writes the
/// variable. A mutex orders the writes in the recording, so they meet only if the calls are reordered.
fn generate_race(index: usize, operations: [Operation; 2]) -> (String, String) {
    let variable = format!("{}_then_{}_{index}", operations[0].0, operations[1].0);
    let [first, second] = [0, 1].map(|thread| {
        let (_, setup, calls) = operations[thread];
        format!(
            "static void setup_{index}_{thread}(struct objects *o) {{ name_objects(o, 2 * {index} + {thread}); {setup} }}
static void call_{index}_{thread}(struct objects *o, int count) {{ {calls} }}\n"
        )
    });
    let source = format!(
        "
{first}{second}int {variable};
static int count_{index};
static pthread_mutex_t mutex_{index} = PTHREAD_MUTEX_INITIALIZER;
static int increment_{index}(void)
{{
    pthread_mutex_lock(&mutex_{index});
    int count = ++count_{index};
    pthread_mutex_unlock(&mutex_{index});
    return count;
}}
static void *run_first_{index}(void *o)
{{
    {variable} = 1;
    call_{index}_0(o, increment_{index}());
    return NULL;
}}
static void *run_second_{index}(void *o)
{{
    usleep(3 * {DELAY});
    call_{index}_1(o, increment_{index}());
    {variable} = 2;
    return NULL;
}}
static void run_test_{index}(long is_checking)
{{
    static struct objects objects[2];
    pthread_t threads[2];
    setup_{index}_0(&objects[0]);
    setup_{index}_1(&objects[1]);
    pthread_create(&threads[0], NULL, run_first_{index}, &objects[0]);
    pthread_create(&threads[1], NULL, run_second_{index}, &objects[1]);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
}}
"
    );
    (variable, source)
}

/// Returns a program with a race across each of many pairs of commuting operations, and the racing variables.
/// An odd seed gives a server with clients. Seeds 0 and 1 pair each operation with itself.
pub fn generate_commuting_program(seed: u64) -> (Fixture, Vec<String>) {
    let firsts =
        [COMMON_OPERATIONS, if seed.is_multiple_of(2) { FILE_OPERATIONS } else { CLIENT_OPERATIONS }]
            .concat();
    let mut seconds = firsts.clone();
    if seed >= 2 {
        Rng::with_seed(seed).shuffle(&mut seconds);
    }
    let races =
        firsts.into_iter().zip(seconds).enumerate().map(|(index, pair)| generate_race(index, pair.into()));
    let (variables, tests): (Vec<String>, Vec<String>) = races.unzip();
    (build_program(format!("commuting_{seed}.c"), tests.into_iter()), variables)
}
