//! Drives a memcached over loopback and checks every reply. The client's own time is in the wall
//! time, but not in the CPU time.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::meter::Metered;

/// With `-p -1` the kernel picks the port, and memcached writes it to the file that this names.
pub const PORT_FILE: (&str, &str) = ("MEMCACHED_PORT_FILENAME", "port");
const PID_FILE: &str = "pid";
/// memcached needs `-u` if root starts it, and ignores it otherwise.
pub const ARGUMENTS: [&str; 14] =
    ["-l", "127.0.0.1", "-p", "-1", "-U", "0", "-t", "2", "-m", "64", "-u", "root", "-P", PID_FILE];

pub const BATCHES_PER_SCALE: u32 = 10;
const CONNECTIONS: usize = 4;
const KEYS_PER_CONNECTION: u32 = 2000;
const PAIRS_PER_BATCH: usize = 10;
/// Only a hang should take this long.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Client {
    connections: Vec<TcpStream>,
    random: fastrand::Rng,
}

/// Waits for the server that `command` starts in `folder`, puts `load` on it, and stops it.
pub fn drive<T>(
    folder: &Path,
    command: &mut Metered,
    load: impl FnOnce(&mut Client, &Metered) -> Result<T>,
) -> Result<T> {
    // The server writes its own id, since `command` may be a tool around it.
    let pid = loop {
        let text = fs::read_to_string(folder.join(PID_FILE)).unwrap_or_default();
        if let Some(line) = text.strip_suffix('\n') {
            break Pid::from_raw(line.parse()?);
        }
        ensure!(!command.has_ended()?, "memcached ended before it listened");
        thread::sleep(Duration::from_millis(1));
    };
    fs::remove_file(folder.join(PID_FILE))?;
    let result =
        address(folder).and_then(|address| Ok((address, load(&mut Client::connect(address)?, command)?)));
    if !command.has_ended()? {
        // It may have crashed while a tool around it goes on; the exit status will tell.
        let _ = kill(pid, if result.is_ok() { Signal::SIGTERM } else { Signal::SIGKILL });
    }
    let (address, value) = result?;
    // Its main loop sees the signal only after an event, or else at the next tick of its one-second clock.
    while !command.has_ended()? && TcpStream::connect(address).is_ok() {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(value)
}

fn address(folder: &Path) -> Result<SocketAddr> {
    let ports = fs::read_to_string(folder.join(PORT_FILE.1))?;
    let port = ports.lines().find_map(|line| line.strip_prefix("TCP INET: ")).context("no port")?;
    Ok((Ipv4Addr::LOCALHOST, port.parse()?).into())
}

impl Client {
    fn connect(address: SocketAddr) -> Result<Client> {
        let connect = |_| -> Result<TcpStream> {
            let connection = TcpStream::connect(address)?;
            connection.set_nodelay(true)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            Ok(connection)
        };
        let connections = (0..CONNECTIONS).map(connect).collect::<Result<_>>()?;
        Ok(Client { connections, random: fastrand::Rng::with_seed(1) })
    }

    /// Sets some keys on every connection and reads them back.
    pub fn batch(&mut self) -> Result<()> {
        let mut replies = Vec::new();
        for (number, connection) in self.connections.iter_mut().enumerate() {
            let (mut request, mut reply) = (String::new(), String::new());
            for _ in 0..PAIRS_PER_BATCH {
                let key = format!("key-{number}-{}", self.random.u32(..KEYS_PER_CONNECTION));
                let value = format!("{:016x}", self.random.u64(..)).repeat(self.random.usize(1..8));
                request += &format!("set {key} 0 0 {}\r\n{value}\r\nget {key}\r\n", value.len());
                reply += &format!("STORED\r\nVALUE {key} 0 {}\r\n{value}\r\nEND\r\n", value.len());
            }
            connection.write_all(request.as_bytes())?;
            replies.push(reply);
        }
        self.connections
            .iter_mut()
            .zip(replies)
            .try_for_each(|(connection, reply)| expect(connection, &reply))
    }

    /// Makes one worker write a setting that the others read without a lock.
    pub fn set_verbosity(&mut self) -> Result<()> {
        self.connections[0].write_all(b"verbosity 0\r\n")?;
        expect(&mut self.connections[0], "OK\r\n")
    }
}

fn expect(connection: &mut TcpStream, reply: &str) -> Result<()> {
    let mut found = vec![0; reply.len()];
    connection.read_exact(&mut found).context("memcached did not reply")?;
    ensure!(found == reply.as_bytes(), "memcached gave a wrong reply");
    Ok(())
}
