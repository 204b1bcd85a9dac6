//! A fuzzer made only of stock LibAFL parts, linked into a libFuzzer-style harness.
//!
//! `TARGET SEEDS WORK CORES TIMEOUT_MS [DICTIONARY]` fuzzes until it is killed. It writes inputs to
//! `WORK/queue`, crashes to `WORK/crashes`, and its shared memory ids to `WORK/segments`.

mod client;
mod segments;

use std::ffi::c_int;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use libafl::Error;
use libafl::events::{EventConfig, Launcher};
use libafl::monitors::SimpleMonitor;
use libafl_bolts::core_affinity::{Cores, get_core_ids};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Settings {
    seeds: PathBuf,
    work: PathBuf,
    cores: usize,
    timeout: Duration,
    dictionary: Option<PathBuf>,
}

impl Settings {
    fn parse(arguments: &[String]) -> Option<Self> {
        let [_, seeds, work, cores, timeout, dictionary @ ..] = arguments else { return None };
        Some(Self {
            seeds: seeds.into(),
            work: work.into(),
            cores: cores.parse().ok()?,
            timeout: Duration::from_millis(timeout.parse().ok()?),
            dictionary: dictionary.first().map(PathBuf::from),
        })
    }
}

fn launch(settings: &Settings) -> Result<(), Error> {
    std::fs::create_dir_all(&settings.work)?;
    let cores =
        Cores::from(get_core_ids()?.iter().take(settings.cores).map(|core| core.0).collect::<Vec<_>>());
    // On LibAFL's default port the clients could join another campaign's broker.
    let free_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    Launcher::builder()
        .shmem_provider(segments::Recorded::in_file(settings.work.join("segments")))
        .configuration(EventConfig::from_name("peer"))
        .monitor(SimpleMonitor::new(|line| println!("{line}")))
        .cores(&cores)
        .broker_port(free_port)
        .run_client(|state, manager, _| client::fuzz(settings, state, manager))
        .build()
        .launch()
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let Some(settings) = Settings::parse(&std::env::args().collect::<Vec<_>>()) else {
        eprintln!("usage: TARGET SEEDS WORK CORES TIMEOUT_MS [DICTIONARY]");
        return 2;
    };
    match launch(&settings) {
        Ok(()) | Err(Error::ShuttingDown) => 0,
        Err(error) => {
            eprintln!("libafl-peer: {error}");
            1
        }
    }
}
