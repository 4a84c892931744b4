//! Debian's NATS server on loopback, and workers for it.

use nix::sys::signal::Signal;

use super::{Daemon, Night, eventually};
use crate::{Folder, Running, racewit_binary};

pub struct Nats<'f> {
    folder: &'f Folder,
    server: Running,
    port: String,
}

impl<'f> Nats<'f> {
    pub fn start(folder: &'f Folder) -> Nats<'f> {
        Nats::on(folder, "-1")
    }

    fn on(folder: &'f Folder, port: &str) -> Nats<'f> {
        const LISTENING: &str = "client connections on 127.0.0.1:";
        let mut command = folder.command("/usr/sbin/nats-server");
        command.args([
            "--jetstream",
            "--addr",
            "127.0.0.1",
            "--port",
            port,
            "--user",
            "soak",
            "--pass",
            "p@ss",
        ]);
        let mut server = Running::start(command.arg("--store_dir").arg(folder.path("nats")));
        server.await_error("Server is ready");
        let port = server.errors().split(LISTENING).nth(1).unwrap().lines().next().unwrap().to_owned();
        Nats { folder, server, port }
    }

    pub fn url(&self) -> String {
        format!("nats://soak:p%40ss@127.0.0.1:{}", self.port)
    }

    /// Kills the server, calls `meanwhile`, and starts it again.
    pub fn restart(self, meanwhile: impl FnOnce()) -> Nats<'f> {
        let Nats { folder, mut server, port } = self;
        server.signal(Signal::SIGKILL);
        server.finish();
        meanwhile();
        Nats::on(folder, &port)
    }

    pub fn worker(&self) -> Running {
        let mut command = self.folder.command(racewit_binary());
        command.args(["worker", "--jobs", "1", "--nats", &self.url()]).env("TMPDIR", self.folder.path(""));
        Running::start(&mut command)
    }

    /// Has two workers check the night. One is killed in the middle of a job, and then the server.
    pub fn survive(folder: &Folder, night: &Night) {
        let nats = Nats::start(folder);
        let daemon = Daemon::start(folder, &["--nats", &nats.url()]);
        let mut victim = nats.worker();
        Night::deliver(folder, &night.traces);
        // A job cannot be handed in while its worker is stopped.
        eventually("a worker is caught at a job", || {
            victim.signal(Signal::SIGCONT);
            eventually("a job starts", || !victim.children().is_empty());
            victim.signal(Signal::SIGSTOP);
            !victim.children().is_empty()
        });
        let mut survivor = nats.worker();
        victim.signal(Signal::SIGKILL);
        daemon.await_checked(night.traces.len() / 3);
        let nats = nats.restart(|| {});
        let _successor = nats.worker();
        night.check(folder, &daemon);
        survivor.signal(Signal::SIGTERM);
        survivor.finish().exits(0);
    }
}
