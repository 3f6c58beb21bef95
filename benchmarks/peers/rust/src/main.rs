//! The `trees` workload on Rust's other ways to own memory, all over mimalloc.

mod owners;

use std::process::ExitCode;
use std::time::Instant;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// The workload's random numbers and checksum.
struct Driver {
    deepest: u32,
    state: u64,
    checksum: u64,
}

impl Driver {
    fn random(&mut self) -> u64 {
        self.state = self.state.wrapping_add(GOLDEN);
        let z = (self.state ^ (self.state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    fn emit(&mut self, value: u64) {
        self.checksum = (self.checksum.rotate_left(5) ^ value).wrapping_mul(GOLDEN);
    }

    /// Emits `digest(depth, value)` for each short-lived tree.
    fn churn(&mut self, mut digest: impl FnMut(u32, u64) -> u64) {
        for depth in (4..=self.deepest).step_by(2) {
            for _ in 0..1u32 << (self.deepest - depth + 2) {
                let value = self.random();
                self.emit(digest(depth, value));
            }
        }
    }
}

fn peak_resident_mib() -> i64 {
    // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss / 1024
    }
}

fn usage() -> ExitCode {
    eprintln!("usage: rust-peers box|rc|gc-arena|bump small|full");
    ExitCode::from(2)
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [owner, size] = &arguments[..] else { return usage() };
    let run = match owner.as_str() {
        "box" => owners::boxed::run,
        "rc" => owners::counted::run,
        "gc-arena" => owners::collected::run,
        "bump" => owners::bumped::run,
        _ => return usage(),
    };
    let deepest = match size.as_str() {
        "small" => 16,
        "full" => 20,
        _ => return usage(),
    };
    let (mut driver, start) = (Driver { deepest, state: 1, checksum: 0 }, Instant::now());
    run(&mut driver);
    println!(
        r#"{{"workload":"trees","size":"{size}","checksum":"{:016x}","seconds":{:.3},"max_rss_mib":{}}}"#,
        driver.checksum,
        start.elapsed().as_secs_f64(),
        peak_resident_mib()
    );
    ExitCode::SUCCESS
}
