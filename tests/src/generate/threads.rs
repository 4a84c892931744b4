//! Threaded programs that always end, and whose output depends on the schedule and on every input.

use fastrand::Rng;

use super::statements;
use crate::Fixture;

/// No statement blocks unless another thread is sure to release it.
const STATEMENTS: &[&str] = &[
    "cells[@ % 8] += seen + @;",
    "NOTE(cells[@ % 8]);",
    "for (int i = 0; i < 300 * @; i++) cells[@ % 8] ^= cells[i % 8] + i;",
    "NOTE(atomic_fetch_add(&tickets, @));",
    "{ unsigned long old = tickets; NOTE(atomic_compare_exchange_strong(&tickets, &old, seen)); }",
    "pthread_mutex_lock(&mutex); NOTE(guarded++); pthread_mutex_unlock(&mutex);",
    "pthread_mutex_lock(&mutex); sched_yield(); pthread_cond_broadcast(&changed); pthread_mutex_unlock(&mutex);",
    "if (pthread_mutex_trylock(&mutex) == 0) { NOTE(guarded); pthread_mutex_unlock(&mutex); }",
    "pthread_mutex_lock(&mutex); NOTE(wait_briefly(@)); pthread_mutex_unlock(&mutex);",
    "pthread_rwlock_rdlock(&rwlock); NOTE(cells[@ % 8]); pthread_rwlock_unlock(&rwlock);",
    "pthread_rwlock_wrlock(&rwlock); usleep(@); pthread_rwlock_unlock(&rwlock);",
    "sem_wait(&permits); usleep(@); NOTE(cells[0]); sem_post(&permits);",
    "NOTE(write(channel[1], &seen, 8)); { unsigned long word; NOTE(read(channel[0], &word, 8)); NOTE(word); }",
    "{ void *block = malloc(1 + 4000 * @); NOTE(block); free(atomic_exchange(&spare, block)); }",
    "memset(text + @, seen | 1, 40 * @); NOTE(strlen(text));",
    "{ struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now); NOTE(now.tv_nsec); }",
    "{ unsigned long word; NOTE(getrandom(&word, 8, 0)); NOTE(word); NOTE(__builtin_ia32_rdtsc()); }",
    "kill(getpid(), SIGUSR1); NOTE(interruptions);",
    "{ pthread_t helper; pthread_create(&helper, NULL, stir, (void *)seen); NOTE(cells[1]); pthread_join(helper, NULL); }",
    r#"printf("%lx\n", seen);"#,
];

pub fn threaded_program(seed: u64) -> Fixture {
    let mut rng = Rng::with_seed(seed);
    let threads = rng.u8(2..=6);
    let mut source = include_str!("threads.c").to_owned();
    for thread in 0..threads {
        let body = statements(&mut rng, STATEMENTS, 12);
        source += &format!(
            "\nstatic void *thread_{thread}(void *arg)\n{{\n    unsigned long seen = (unsigned long)arg;\n"
        );
        source += &format!(
            "    for (int round = 0; round < 20; round++) {{\n{body}    }}\n    return (void *)seen;\n}}\n"
        );
    }
    let bodies: String = (0..threads).map(|thread| format!("thread_{thread}, ")).collect();
    source += &format!("\nvoid *(*const bodies[])(void *) = {{{bodies}NULL}};\n");
    Fixture { name: format!("threads_{seed}.c"), source }
}
