//! Stands between one node and the test's own server, and misbehaves when told to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use kraken_s3_server::SECRET;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mood {
    Passing,
    /// It answers everything with `SlowDown`, and repeats the secret, as servers repeat parts of a request.
    Throttling,
    /// It takes requests, and answers none.
    Deaf,
    /// It passes the head of the next batch of inputs, and is then deaf.
    CuttingBatch,
    /// It passes all of that batch, and is deaf from the heartbeat on.
    CuttingAfterBatch,
    CuttingHeartbeat,
}

pub struct Relay {
    pub port: u16,
    mood: Arc<Mutex<Mood>>,
}

fn serve(mut client: TcpStream, port: u16, mood: &Mutex<Mood>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut answers, &mut back).and(back.shutdown(Shutdown::Both)));
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = client.read(&mut buffer) {
        let (mut sent, mut mood) = (&buffer[..len], mood.lock().unwrap());
        let line = String::from_utf8_lossy(sent).lines().next().unwrap_or_default().to_owned();
        let puts = |name| line.starts_with("PUT ") && line.contains(name);
        match *mood {
            Mood::Throttling => {
                let body = format!("<Error><Code>SlowDown</Code><Message>{SECRET}</Message></Error>");
                let head =
                    format!("HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: {}", body.len());
                write!(client, "{head}\r\n\r\n{body}")?;
                sent = &[];
            }
            Mood::Deaf => sent = &[],
            Mood::CuttingBatch if puts("/inputs-") => (sent, *mood) = (&sent[..len - 2], Mood::Deaf),
            Mood::CuttingAfterBatch if puts("/inputs-") => *mood = Mood::CuttingHeartbeat,
            Mood::CuttingHeartbeat if puts(".heartbeat") => (sent, *mood) = (&[], Mood::Deaf),
            _ => {}
        }
        server.write_all(sent)?;
    }
    server.shutdown(Shutdown::Both)
}

impl Relay {
    pub fn to(server_port: u16) -> Self {
        let (listener, mood) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Mood::Passing)));
        let relay = Self { port: listener.local_addr().unwrap().port(), mood: Arc::clone(&mood) };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mood = Arc::clone(&mood);
                std::thread::spawn(move || serve(client, server_port, &mood));
            }
        });
        relay
    }

    pub fn set(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }

    pub fn mood(&self) -> Mood {
        *self.mood.lock().unwrap()
    }
}
