//! A worker that serves a debugger. Nothing that it says is trusted.

use std::io;
use std::os::unix::net::UnixStream;

use racewit_findings::Finding;
use racewit_format::{FileId, ThreadId};
use racewit_worker::Message;
use racewit_worker::debugging::{Cause, Halt, Layout, Reply, Request};

use super::root::Root;
use crate::failure::Failure;
use crate::terminal;
use crate::worker::Worker;

pub struct Debuggee {
    worker: Worker,
    pub root: Root,
    executable: FileId,
    /// A witness has one.
    pub finding: Option<Finding>,
    pub halt: Halt,
    pub layout: Layout,
}

impl Debuggee {
    /// Waits for the worker to reach its starting point.
    pub fn new(worker: Worker, root: Root, executable: FileId) -> Result<Debuggee, Failure> {
        let halt = Halt { thread: ThreadId::MAIN, cause: Cause::Beginning, threads: Vec::new() };
        let mut debuggee =
            Debuggee { worker, root, executable, finding: None, halt, layout: Layout::default() };
        debuggee.await_halt(None)?;
        Ok(debuggee)
    }

    pub fn send(&mut self, request: &Request) -> Result<(), Failure> {
        self.worker.send(&(serde_json::to_string(request).map_err(Failure::internal)? + "\n"));
        Ok(())
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply, Failure> {
        self.send(request)?;
        loop {
            if let Some(reply) = self.listen()? {
                return Ok(reply);
            }
        }
    }

    fn listen(&mut self) -> Result<Option<Reply>, Failure> {
        match self.worker.receive()? {
            Message::Reply(reply) => {
                self.worker.rest();
                return Ok(Some(reply));
            }
            Message::Output(1, bytes) => terminal::program_output(io::stdout(), &bytes, true)?,
            Message::Output(_, bytes) => terminal::program_output(io::stderr(), &bytes, true)?,
            Message::Finding(finding) => self.finding = Some(finding),
            Message::Gap(gap) => terminal::tell(&gap),
            _ => {}
        }
        Ok(None)
    }

    /// `None` if `gdb` has something to say first.
    pub fn await_halt(&mut self, gdb: Option<&UnixStream>) -> Result<Option<&Halt>, Failure> {
        self.halt = loop {
            if gdb.is_some_and(|gdb| !self.worker.speaks_before(gdb)) {
                return Ok(None);
            }
            if let Some(Reply::Halted(halt)) = self.listen()? {
                break halt;
            }
        };
        if let Reply::Layout(layout) = self.ask(&Request::Layout)? {
            self.layout = layout;
        }
        if self.halt.cause == Cause::Lacking {
            terminal::tell("going on needs a thread, input or memory that the witness does not hold");
        }
        Ok(Some(&self.halt))
    }

    pub fn interrupt(&self) {
        self.worker.interrupt();
    }

    /// As gdb's `qXfer:libraries-svr4` has them. gdb tells libraries apart by `lm`, and reads nothing there.
    pub fn libraries(&self) -> String {
        let escape = |letter: char| match letter {
            '<' | '>' | '&' | '"' => format!("&#{};", u32::from(letter)),
            _ => letter.into(),
        };
        let libraries = self.layout.modules.iter().filter(|module| module.file != self.executable);
        let entries = libraries.filter_map(|module| {
            let name: String = self.root.unpack(module.file)?.to_str()?.chars().map(escape).collect();
            let (bias, dynamic) = (module.bias, module.dynamic);
            Some(format!(
                r#"<library name="{name}" lm="{dynamic}" l_addr="{bias:#x}" l_ld="{dynamic}" lmid="0x0"/>"#
            ))
        });
        format!(r#"<library-list-svr4 version="1.0">{}</library-list-svr4>"#, entries.collect::<String>())
    }
}
