//! Fills a database faster than traces could.

use crate::Folder;

/// Copies the one finding and the one trace of a stopped daemon, until there are so many of each. The
/// first finding occurs in every trace, and each other one in `each` of them.
pub fn crowd(folder: &Folder, findings: u32, traces: u32, each: u32) {
    let numbers = |first: u32, last: u32| {
        format!(
            "WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})"
        )
    };
    let (more_findings, more_traces, times) = (numbers(2, findings), numbers(2, traces), numbers(1, each));
    let sql = format!(
        "BEGIN;
         {more_traces} INSERT INTO trace (id, digest, name, labels, size, recorded, updated, build, status, stored)
         SELECT n, n, n || '.trace', labels, size, recorded, updated, build, status, 0 FROM numbers, trace WHERE id = 1;
         {more_findings} INSERT INTO finding
             (id, key, course, changed, count, first_seen, last_seen, kind, effect, gravity, words, witness_size)
         SELECT n, printf('%08x', n), iif(n % 3, 'new', 'fixed'), changed, {each}, first_seen - n, last_seen - n, kind,
             effect, gravity, words || char(10) || printf('copy%d.', n), witness_size FROM numbers, finding WHERE id = 1;
         INSERT INTO report SELECT id, json_set(json, '$.id', key) FROM finding, report WHERE id > 1 AND finding = 1;
         INSERT INTO label SELECT label, id FROM finding, label WHERE id > 1 AND finding = 1;
         INSERT INTO evidence SELECT id, build, program, host, code, {each}, 0, 0 FROM finding, evidence
         WHERE id > 1 AND finding = 1;
         {times} INSERT INTO occurrence SELECT id, (id * {each} + n) % {traces} + 1 FROM finding CROSS JOIN numbers WHERE id > 1;
         INSERT INTO occurrence SELECT 1, id FROM trace WHERE id > 1;
         UPDATE finding SET count = {traces} WHERE id = 1;
         COMMIT;"
    );
    folder.run("sqlite3", &["-bail", "state/racewit.db", &sql]).exits(0);
}
