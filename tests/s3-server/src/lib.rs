//! A real S3 server on loopback: SeaweedFS. The tests and the benchmarks use it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;

/// The only bucket.
pub const BUCKET: &str = "fuzzing";
/// The id of a key that may read and write the bucket.
pub const KEY: &str = "test-key-id";
/// The secret of both keys.
pub const SECRET: &str = "test-secret-4f9a1c";
/// The id of a key that may only read.
pub const READER: &str = "test-reader-id";
/// Each has a port, and four further on one for gRPC.
const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];

/// A server that is killed, and whose objects are removed, when this is dropped.
pub struct Server {
    process: Option<Child>,
    first_port: u16,
    folder: TempDir,
}

/// They are below those that the kernel hands out, so nobody takes one while the server is down.
fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || 20_000 + ((std::process::id() % 60 * 20) as u16 + TAKEN.fetch_add(1, Relaxed)) % 1200 * 8;
    let are_free =
        |&first: &u16| (first..first + 8).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    std::iter::repeat_with(next).take(1200).find(are_free).expect("no ports are free")
}

/// The status of the answer.
fn request(port: u16, line: &str, body: &[u8]) -> Option<u16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    let head = format!("{line} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: {}\r\n\r\n", body.len());
    let mut answer = Vec::new();
    stream.set_read_timeout(Some(Duration::from_secs(30))).ok()?;
    stream
        .write_all(&[head.as_bytes(), body].concat())
        .and_then(|()| stream.read_to_end(&mut answer))
        .ok()?;
    str::from_utf8(answer.get(9..12)?).ok()?.parse().ok()
}

impl Server {
    /// Starts a server with an empty bucket.
    pub fn start() -> Self {
        let mut server =
            Self { process: None, first_port: free_ports(), folder: tempfile::tempdir().unwrap() };
        let identity = |key: &str, actions: &[&str]| {
            let credentials = serde_json::json!([{"accessKey": key, "secretKey": SECRET}]);
            serde_json::json!({"name": key, "credentials": credentials, "actions": actions})
        };
        let probe = ["Read", "Write"].map(|action| format!("{action}:{BUCKET}/ready*"));
        let anyone = serde_json::json!({"name": "anonymous", "actions": probe});
        let identities =
            [identity(KEY, &["Read", "List", "Write"]), identity(READER, &["Read", "List"]), anyone];
        let config = serde_json::json!({"identities": identities});
        fs::write(server.folder.path().join("identities"), config.to_string()).unwrap();
        server.resume();
        server
    }

    /// The port at which it speaks S3.
    pub fn port(&self) -> u16 {
        self.first_port + 3
    }

    /// The environment of a client that finds the server at `port`.
    pub fn variables(port: u16) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ]
    }

    /// Starts it on what it had stored, and waits until it takes objects.
    pub fn resume(&mut self) {
        let mut command = Command::new("weed");
        command.args(["server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-master.telemetry=false"]);
        command.args(["-s3", "-s3.config=identities", "-s3.port.iceberg=0", "-s3.localSocket=s3.socket"]);
        command.args(["-filer.localSocket=filer.socket", "-master.volumeSizeLimitMB=256", "-volume.max=64"]);
        command.args(["-volume.minFreeSpace=0", "-master.peers=none"]);
        for (part, port) in PARTS.iter().zip(self.first_port..) {
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", port + 4)]);
        }
        let log = self.folder.path().join("log");
        command.current_dir(&self.folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        // SAFETY: it is one system call. The server must not outlive a test that is killed.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        self.process = Some(command.spawn().expect("SeaweedFS's `weed` is missing: see CONTRIBUTING.md"));
        let started = Instant::now();
        let port = self.port();
        let works = |method| {
            request(port, &format!("{method} /{BUCKET}/ready"), &[0; 2048])
                .is_some_and(|status| status == 200)
        };
        while !(self.plant("ready", b"") && works("PUT") && works("GET")) {
            let has_ended =
                self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_some());
            assert!(!has_ended && started.elapsed().as_secs() < 180, "{}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Kills it, and keeps what it has stored.
    pub fn kill(&mut self) {
        self.process
            .take()
            .into_iter()
            .for_each(|mut process| _ = process.kill().and_then(|()| process.wait()));
    }

    /// Writes an object past S3, and says whether that worked. `name` is part of a URL.
    pub fn plant(&self, name: &str, content: &[u8]) -> bool {
        let answer = request(self.first_port + 2, &format!("PUT /buckets/{BUCKET}/{name}"), content);
        answer.is_some_and(|status| status < 300)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        // It makes these whatever it is told.
        for (part, port) in PARTS.iter().zip(self.first_port + 4..) {
            _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}
