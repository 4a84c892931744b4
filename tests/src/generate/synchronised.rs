//! Small threaded programs that never deadlock, with one access to shared data on each line that has any. They print
//! the lines of the accesses that they have made.

use fastrand::Rng;

use crate::Fixture;

/// `$` becomes an access, and each `@` becomes 0 or 1.
const STATEMENTS: &[&str] = &[
    "$;",
    "$;",
    "pthread_mutex_lock(&locks[0]); $; pthread_mutex_unlock(&locks[0]);",
    "pthread_mutex_lock(&locks[1]); $; pthread_mutex_unlock(&locks[1]);",
    "pthread_mutex_lock(&locks[0]); set_flag(1, @); $; pthread_mutex_unlock(&locks[0]);",
    "if (pthread_mutex_trylock(&locks[1]) == 0) { $; pthread_mutex_unlock(&locks[1]); }",
    "sem_wait(&permit); $; sem_post(&permit);",
    "set_flag(@, 1);",
    "set_flag(@, @);",
    "if (get_flag(@) == @) $;",
    "if (get_flag(@) == @) $;",
    "atomic_store(&atomic_flag_value, @);",
    "if (atomic_load(&atomic_flag_value) == @) $;",
];

/// What the first thread does once, and what one other thread does to wait for it.
const HAND_OVERS: [[&str; 2]; 3] =
    [["sem_post(&message);", "sem_wait(&message);"], ["announce();", "wait_for_announcement();"], ["", ""]];

fn generate_statement(rng: &mut Rng) -> String {
    let template = rng.choice(STATEMENTS).expect("there are statements");
    let mut expand = |character| match character {
        '$' => format!("{}({})", if rng.bool() { "WRITE" } else { "READ" }, rng.u8(..2)),
        '@' => rng.u8(..2).to_string(),
        other => other.to_string(),
    };
    template.chars().map(&mut expand).collect()
}

pub fn synchronised_program(seed: u64) -> Fixture {
    let mut rng = Rng::with_seed(seed);
    let thread_count = rng.usize(2..=3);
    let statement_count = if thread_count == 2 { 5 } else { 3 };
    let hand_over = HAND_OVERS[rng.usize(..HAND_OVERS.len())];
    let mut source = include_str!("synchronised.c").to_owned();
    for thread in 0..thread_count {
        let mut statements: Vec<String> =
            (0..statement_count).map(|_| generate_statement(&mut rng)).collect();
        let synchronisation = hand_over.get(thread).copied().unwrap_or_default();
        statements.insert(rng.usize(..=statement_count), synchronisation.into());
        // The delay makes the recorded run order the threads by luck.
        let delay = rng.u32(..3) * 2000;
        let body = statements.join("\n    ");
        source += &format!(
            "\nstatic void *thread_{thread}(void *arg)\n{{\n    usleep({delay});\n    {body}\n    return arg;\n}}\n"
        );
    }
    let bodies: String = (0..thread_count).map(|thread| format!("thread_{thread}, ")).collect();
    source += &format!("\nvoid *(*const bodies[])(void *) = {{{bodies}NULL}};\n");
    Fixture { name: format!("synchronised_{seed}.c"), source }
}
