//! Runs gcc or clang so that each atomic operation is a call to a stub that takes its memory order.
//! Plain accesses are compiled as they always are.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::failure::{Failure, Status};

/// gcc's own `-fsanitize=thread` cannot leave plain accesses alone. `-fno-inline-atomics` covers all
/// but three built-ins, which become macros. The fence's has to work with no declaration in scope.
const GCC_FLAGS: [&str; 4] = [
    "-fno-inline-atomics",
    "-D__atomic_test_and_set(p,o)=__atomic_exchange_1(p,1,o)",
    "-D__atomic_clear(p,o)=__atomic_store_1(p,0,o)",
    "-D__atomic_thread_fence(o)=__extension__({void(*__racewit_fence)(int);\
     __asm__(\"lea {__tsan_atomic_thread_fence(%%rip),%0|%0,__tsan_atomic_thread_fence[rip]}\"\
     :\"=r\"(__racewit_fence));\
     __atomic_signal_fence(5);__racewit_fence(o);__atomic_signal_fence(5);})",
];

/// Passed behind the driver's back, which would link ThreadSanitizer's runtime.
const CLANG_FLAGS: [&str; 8] = [
    "-Xclang",
    "-fsanitize=thread",
    "-mllvm",
    "-tsan-instrument-memory-accesses=0",
    "-mllvm",
    "-tsan-instrument-memintrinsics=0",
    "-mllvm",
    "-tsan-instrument-func-entry-exit=0",
];

/// Programs whose first argument is the compiler.
const LAUNCHERS: [&str; 4] = ["ccache", "sccache", "distcc", "icecc"];

/// What a command line asks for, by the driver's own account.
struct Plan {
    flags: &'static [&'static str],
    links: bool,
}

struct Compiler<'a>(&'a [OsString]);

/// Ends as the compiler does.
pub fn build_with_marks(command: &[OsString]) -> Result<Status, Failure> {
    let program = Path::new(&command[0]).file_name().unwrap_or_default();
    let launched = LAUNCHERS.iter().any(|launcher| program == *launcher) && command.len() > 1;
    let (compiler, arguments) = command.split_at(1 + usize::from(launched));
    let compiler = Compiler(compiler);
    let plan = compiler.plan(arguments)?;
    let mut build = compiler.command();
    build.args(plan.flags).args(arguments);
    if arguments.iter().any(|argument| argument.as_bytes().starts_with(b"-fsanitize=")) {
        build.arg("-fno-sanitize=thread");
    }
    let folder = plan.links.then(tempfile::tempdir).transpose().map_err(Failure::internal)?;
    if let Some(folder) = &folder {
        build.arg("-Xlinker").arg(compiler.assemble_stubs(folder.path())?);
    }
    let status = build.status().map_err(|error| compiler.cannot_run(&error))?;
    Ok(status.into())
}

impl Compiler<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).env_clear();
        for entry in racewit_recorder::for_program() {
            let mut parts = entry.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            command.envs(parts.next().zip(parts.next()));
        }
        command
    }

    fn name(&self) -> impl std::fmt::Display {
        self.0[self.0.len() - 1].display()
    }

    fn cannot_run(&self, error: &io::Error) -> Failure {
        let status =
            if error.kind() == io::ErrorKind::NotFound { Status::NOT_FOUND } else { Status::NOT_EXECUTABLE };
        Failure::new(
            status,
            format_args!("cannot run {}: {error}; name a compiler that is installed", self.0[0].display()),
        )
    }

    /// What the driver would run, which it prints for `-###`.
    fn dry_run(&self, arguments: &[OsString]) -> Result<String, Failure> {
        let mut command = self.command();
        let output = command.arg("-###").args(arguments).stdin(Stdio::null()).output();
        Ok(String::from_utf8_lossy(&output.map_err(|error| self.cannot_run(&error))?.stderr).into_owned())
    }

    fn plan(&self, arguments: &[OsString]) -> Result<Plan, Failure> {
        let family = |account: &str| {
            let clang = account.contains("InstalledDir:").then_some(&CLANG_FLAGS[..]);
            account.contains("COLLECT_GCC=").then_some(&GCC_FLAGS[..]).or(clang)
        };
        let account = self.dry_run(arguments)?;
        let Some(flags) = family(&account) else {
            // A driver that only answers a question, or rejects its arguments, does not introduce itself.
            return match family(&self.dry_run(&[])?) {
                Some(_) => Ok(Plan { flags: &[], links: false }),
                None => Err(Failure::new(
                    Status::BAD_INPUT,
                    format_args!("{} is neither gcc nor clang; write `racewit cc gcc ARG...`", self.name()),
                )),
            };
        };
        let jobs: Vec<Vec<String>> =
            account.lines().filter(|line| line.starts_with(' ')).filter_map(shlex::split).collect();
        let has = |job: &[String], word: &str| job.iter().any(|argument| argument == word);
        let is_front_end = |job: &&Vec<String>| {
            has(job, "-cc1")
                || job.first().is_some_and(|path| path.ends_with("/cc1") || path.ends_with("/cc1plus"))
        };
        let is_foreign = |job: &Vec<String>| {
            ["-m32", "-mx32", "elf_i386", "elf32_x86_64"].iter().any(|word| has(job, word))
                || job.windows(2).any(|pair| pair[0] == "-triple" && !pair[1].starts_with("x86_64"))
        };
        if jobs.iter().any(is_foreign) {
            return Err(Failure::new(
                Status::BAD_INPUT,
                "racewit runs only x86-64 programs; build for that target",
            ));
        }
        Ok(Plan {
            flags: if jobs.iter().any(|job| is_front_end(&job)) { flags } else { &[] },
            // A partial link leaves the stubs to the final one.
            links: jobs.iter().any(|job| has(job, "elf_x86_64") && !has(job, "-r")),
        })
    }

    fn assemble_stubs(&self, folder: &Path) -> Result<OsString, Failure> {
        let (source, object) = (folder.join("racewit-marks.s"), folder.join("racewit-marks.o"));
        std::fs::write(&source, racewit_replay::instrumented_atomics::assembly())
            .map_err(Failure::internal)?;
        let status =
            self.command().arg("-c").arg(source).arg("-o").arg(&object).stdin(Stdio::null()).status();
        match status.map_err(|error| self.cannot_run(&error))?.success() {
            true => Ok(object.into()),
            false => Err(Failure::internal(format_args!("{} cannot assemble the stubs", self.name()))),
        }
    }
}
