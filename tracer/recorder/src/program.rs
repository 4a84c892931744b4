//! Finds and checks what `execve` is to run, before anything is given up for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{self, AccessFlags};
use racewit_format::Launch;
use racewit_guest::Guest;
use racewit_guest::loader::{Image, LoadError};

use crate::log::CapturedFile;

/// The kernel's limits on a `#!` line, and on scripts that name scripts.
const LINE_LIMIT: usize = 255;
const NESTING_LIMIT: usize = 5;
/// Stands in for an unlimited stack.
const UNLIMITED_STACK: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("no such file; check the path")]
    Missing,
    #[error("no such program on PATH; write ./NAME for one in this folder")]
    NotOnPath,
    #[error("permission denied: it is not an executable file; name the built program, or `chmod +x` it")]
    Denied,
    #[error("its interpreter {path}: {1}", path = .0.display())]
    Interpreter(PathBuf, Box<ProgramError>),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ProgramError {
    fn from(error: io::Error) -> ProgramError {
        match error.kind() {
            io::ErrorKind::NotFound => ProgramError::Missing,
            io::ErrorKind::PermissionDenied => ProgramError::Denied,
            _ => ProgramError::Io(error),
        }
    }
}

impl ProgramError {
    /// What `execve` would fail with, or `None` if it would succeed without racewit.
    pub fn errno(&self) -> Option<i32> {
        match self {
            ProgramError::Missing | ProgramError::NotOnPath => Some(libc::ENOENT),
            ProgramError::Denied => Some(libc::EACCES),
            ProgramError::Interpreter(_, error) => error.errno(),
            ProgramError::Io(error) => error.raw_os_error(),
            ProgramError::Load(LoadError::NotElf | LoadError::Malformed | LoadError::Foreign(_)) => {
                Some(libc::ENOEXEC)
            }
            ProgramError::Load(_) => None,
        }
    }
}

pub struct Program {
    path: Vec<u8>,
    arguments: Vec<Vec<u8>>,
    pub executable: CapturedFile,
    pub interpreter: Option<CapturedFile>,
}

/// Looks a command up as a shell does.
pub fn search_path(command: &OsStr) -> Result<PathBuf, ProgramError> {
    if command.as_bytes().contains(&b'/') {
        return Ok(command.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(command));
    paths.find(|path| check_executable(path).is_ok()).ok_or(ProgramError::NotOnPath)
}

fn check_executable(path: &Path) -> Result<(), ProgramError> {
    unistd::eaccess(path, AccessFlags::X_OK).map_err(io::Error::from)?;
    if path.metadata()?.is_file() { Ok(()) } else { Err(ProgramError::Denied) }
}

fn capture(path: &[u8]) -> Result<CapturedFile, ProgramError> {
    let path = Path::new(OsStr::from_bytes(path));
    check_executable(path)?;
    Ok(CapturedFile::whole(File::open(path)?, path.canonicalize().unwrap_or_else(|_| path.into()))?)
}

fn in_interpreter(path: &[u8]) -> impl Fn(ProgramError) -> ProgramError {
    move |error| ProgramError::Interpreter(OsStr::from_bytes(path).into(), Box::new(error))
}

impl Program {
    pub fn open(path: &[u8], mut arguments: Vec<Vec<u8>>) -> Result<Program, ProgramError> {
        let mut executable = capture(path)?;
        let mut script = path.to_vec();
        for _ in 0..NESTING_LIMIT {
            let Some(rest) = executable.stored.contents.strip_prefix(b"#!") else { break };
            let line =
                rest[..rest.len().min(LINE_LIMIT)].split(|&byte| byte == b'\n').next().unwrap_or_default();
            let words = line.trim_ascii().splitn(2, |byte| b" \t".contains(byte));
            let mut words: Vec<Vec<u8>> = words.map(|word| word.trim_ascii().to_vec()).collect();
            let interpreter = words[0].clone();
            executable = capture(&interpreter).map_err(in_interpreter(&interpreter))?;
            words.push(std::mem::replace(&mut script, interpreter));
            arguments.splice(..arguments.len().min(1), words);
        }
        let image = Image::parse(&executable.stored.contents)?;
        image.refuse_sanitizers()?;
        let interpreter =
            image.interpreter().map(|linker| capture(linker).map_err(in_interpreter(linker))).transpose()?;
        Ok(Program { path: path.to_vec(), arguments, executable, interpreter })
    }

    /// The executable and its dynamic linker.
    pub fn files(&self) -> impl Iterator<Item = &CapturedFile> {
        [&self.executable].into_iter().chain(&self.interpreter)
    }

    pub fn launch(
        &self,
        environment: Vec<Vec<u8>>,
        ignored_signals: u64,
        blocked_signals: u64,
    ) -> Result<(Launch, Guest), ProgramError> {
        let stack_size =
            getrlimit(Resource::RLIMIT_STACK).map_or(UNLIMITED_STACK, |(soft, _)| soft.min(UNLIMITED_STACK));
        let launch = Launch {
            executable: self.executable.stored.id,
            interpreter: self.interpreter.as_ref().map(|file| file.stored.id),
            path: self.path.clone(),
            arguments: self.arguments.clone(),
            environment,
            pid: std::process::id(),
            credentials: [
                unistd::getuid().into(),
                unistd::geteuid().into(),
                unistd::getgid().into(),
                unistd::getegid().into(),
            ],
            random: crate::outside::random(),
            stack_size,
            ignored_signals,
            blocked_signals,
            cpu_vendor: crate::outside::cpu_vendor(),
        };
        let guest = Guest::launch(
            &launch,
            &self.executable.stored,
            self.interpreter.as_ref().map(|file| &file.stored),
        )?;
        Ok((launch, guest))
    }
}
