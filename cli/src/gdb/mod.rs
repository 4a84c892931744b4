//! Opens a trace or a witness in gdb. racewit is gdb's remote target, and a sealed worker runs the code.

mod arch;
mod debuggee;
mod root;
mod stub;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use gdbstub::stub::GdbStub;
use racewit_findings::Evidence;
use racewit_format::{Launch, Stream, Trace};
use racewit_report::{printable, text};
use racewit_worker::Job;

use crate::failure::{Failure, Status};
use crate::limits::Limits;
use crate::terminal;
use crate::worker::Worker;
use debuggee::Debuggee;
use root::Root;
use stub::Stub;

/// Given before gdb sees any file. A program can name scripts for gdb to run, and debug info for it to fetch.
const SETTINGS: [&str; 7] = [
    "set auto-load off",
    "set debuginfod enabled off",
    "set may-call-functions off",
    // Its caches read past what was asked for, into memory that a witness may not hold.
    "set stack-cache off",
    "set code-cache off",
    "set print thread-events off",
    "set print inferior-events off",
];

/// Ends as gdb does.
pub fn debug(
    path: &Path,
    process: Option<usize>,
    arguments: &[OsString],
    limits: Limits,
) -> Result<Status, Failure> {
    let trace = crate::proofs::open_trace(path)?;
    let stream = choose(&trace, process)?.id;
    let &Launch { executable, interpreter, .. } =
        trace.events(stream, None).map_err(Failure::of_file(path))?.0;
    let worker = Worker::open(Job::Debug(stream), path, limits)?;
    let root = Root::new(trace)?;
    let program =
        root.unpack(executable).ok_or("its program cannot be unpacked").map_err(Failure::of_file(path))?;
    let debuggee = Debuggee::new(worker, root, executable)?;
    interpreter.and_then(|id| debuggee.root.unpack_as(id, &debuggee.layout.linker));
    if let Some(finding) = &debuggee.finding {
        let text = text::finding(finding, terminal::wants_colour(&io::stderr()));
        terminal::write(io::stderr(), (text + "\n").as_bytes())?;
    }

    let socket = debuggee.root.folder().join("socket");
    let listener = UnixListener::bind(&socket).map_err(Failure::of_file(&socket))?;
    let mut command = command(&debuggee, &program, &socket);
    // Ctrl-C is for gdb, which passes it on.
    ctrlc::set_handler(|| ()).map_err(Failure::internal)?;
    let mut gdb = command.args(arguments).spawn().map_err(|error| {
        Failure::new(
            Status::BAD_INPUT,
            format_args!("cannot run gdb: {error}; install it, or put it on PATH"),
        )
    })?;
    let mut stub = Stub::new(debuggee);
    let (served, ended) = std::thread::scope(|scope| {
        let ending = scope.spawn(|| {
            let ended = gdb.wait();
            // In case gdb has never connected.
            UnixStream::connect(&socket).ok();
            ended
        });
        (serve(&listener, &mut stub), ending.join().expect("a panic ends the process"))
    });
    let status = ended.map_err(Failure::internal)?;
    served.map(|()| status.into())
}

/// gdb is free to leave at any time.
fn serve(listener: &UnixListener, stub: &mut Stub) -> Result<(), Failure> {
    let (connection, _) = listener.accept().map_err(Failure::internal)?;
    match GdbStub::new(connection).run_blocking::<Stub>(stub) {
        Err(error) if error.is_target_error() => Err(error.into_target_error().expect("it is one")),
        Err(error) if !error.is_connection_error() => Err(Failure::internal(error)),
        _ => Ok(()),
    }
}

/// The process with this number, or else the last of those with the most threads.
fn choose(trace: &Trace, number: Option<usize>) -> Result<&Stream, Failure> {
    let streams: Vec<&Stream> = trace.streams().iter().filter(|stream| !stream.is_dropped()).collect();
    let threads = |stream: &Stream| stream.ending.as_ref().map_or(u32::MAX, |ending| ending.threads);
    let busiest = (1..).zip(&streams).max_by_key(|(_, stream)| threads(stream)).map(|(number, _)| number);
    let chosen = number.or(busiest).and_then(|number| streams.get(number.checked_sub(1)?).copied());
    if streams.len() > 1 && (number.is_none() || chosen.is_none()) {
        eprintln!("racewit: the trace has {} processes; choose one with --process", streams.len());
        for (number, stream) in (1..).zip(&streams) {
            let arguments = trace.events(stream.id, None).map(|(launch, _)| launch.arguments.join(&b' '));
            let mark = if chosen.is_some_and(|chosen| chosen.id == stream.id) { '*' } else { ' ' };
            eprintln!(
                "{mark}{number:>4}  {:.100}",
                printable(&String::from_utf8_lossy(&arguments.unwrap_or_default()))
            );
        }
    }
    chosen.ok_or_else(|| {
        Failure::new(Status::BAD_INPUT, format_args!("--process takes 1 to {}", streams.len()))
    })
}

fn command(debuggee: &Debuggee, program: &Path, socket: &Path) -> Command {
    let root = debuggee.root.path();
    let shown = root.display();
    let mut settings: Vec<String> = SETTINGS.map(String::from).into();
    settings.push(format!("set sysroot {shown}"));
    settings.push(format!("set debug-file-directory {shown}/usr/lib/debug:/usr/lib/debug"));
    let folders = debuggee.root.top_folders();
    settings.extend(folders.iter().map(|name| format!("set substitute-path /{name} \"{shown}/{name}\"")));

    let mut commands =
        vec![format!("target remote {}", socket.display()), "set scheduler-locking step".into()];
    // gdb numbers threads as they are listed. It shows each that is selected, and the first ends up so.
    let cast = debuggee.finding.iter().flat_map(|finding| {
        // That one's thread has long gone on.
        let past = usize::from(finding.evidence == Some(Evidence::Unordered));
        finding.accesses.iter().skip(past).take(4).rev()
    });
    for access in cast {
        if let Some(index) = debuggee.halt.threads.iter().position(|(id, _)| id.0 == access.thread) {
            commands.push(format!("thread {}", index + 1));
            let own = access.stack.iter().position(|frame| !frame.system).filter(|depth| *depth > 0);
            commands.extend(own.map(|depth| format!("frame {depth}")));
        }
    }

    let mut gdb = Command::new("gdb");
    gdb.arg("-q").args(settings.iter().flat_map(|setting| ["-iex", setting]));
    gdb.args(commands.iter().flat_map(|command| ["-ex", command]));
    gdb.arg(root.join(program.strip_prefix("/").unwrap_or(program)));
    gdb
}
