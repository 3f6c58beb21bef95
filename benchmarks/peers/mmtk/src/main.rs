//! The workloads of `docs/workloads.md` on MMTk. Its own `MMTK_*` variables override the options set here.

mod binding;
mod thread;
mod workloads;

use std::time::{Duration, Instant};

use mmtk::{memory_manager, BarrierSelector, MMTKBuilder};

use binding::HEAP;
use thread::{Thread, NO_BARRIER, OBJECT_BARRIER, SNAPSHOT_BARRIER};

fn usage() -> ! {
    eprintln!("usage: mmtk-workloads trees|gcbench|splay|cache|threads|list small|full PLAN HEAP_MIB");
    std::process::exit(2)
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [workload, size, plan, mib] = &arguments[..] else { usage() };
    let mut builder = MMTKBuilder::new_no_env_vars();
    let options = format!(
        "plan={plan} gc_trigger=FixedHeapSize:{mib}m threads=2 concurrent_threads=1 \
         transparent_hugepages=true no_finalizer=true no_reference_types=true"
    );
    if !matches!(&**size, "small" | "full") || !memory_manager::process_bulk(&mut builder, &options) {
        usage()
    }
    builder.options.read_env_var_settings();
    let heap = HEAP.get_or_init(|| memory_manager::mmtk_init(&builder));
    memory_manager::initialize_collection(heap, binding::other_thread());
    match heap.get_plan().constraints().barrier {
        BarrierSelector::NoBarrier => run::<NO_BARRIER>(workload, size),
        BarrierSelector::ObjectBarrier => run::<OBJECT_BARRIER>(workload, size),
        BarrierSelector::SATBBarrier => run::<SNAPSHOT_BARRIER>(workload, size),
    }
}

fn run<const BARRIER: u8>(workload: &str, size: &str) {
    let (mut thread, mut latencies, full) = (Thread::<BARRIER>::new(), Vec::new(), size == "full");
    let start = Instant::now();
    let checksum = match workload {
        "trees" => thread.trees(full),
        "gcbench" => thread.gcbench(full),
        "splay" => thread.splay(full),
        "cache" => thread.cache(full, &mut latencies),
        "threads" => thread.threads(full),
        "list" => thread.list(full),
        _ => usage(),
    };
    let seconds = start.elapsed().as_secs_f64();
    // SAFETY: `rusage` holds only integers.
    let mut resources: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes only to `resources`.
    unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut resources) };
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    print!(
        r#"{{"workload":"{workload}","size":"{size}","checksum":"{checksum:016x}","seconds":{seconds:.4},"max_rss_mib":{:.1}"#,
        resources.ru_maxrss as f64 / 1024.0
    );
    latencies.sort();
    if let Some(last) = latencies.len().checked_sub(1) {
        let p999 = latencies[last - latencies.len() / 1000];
        print!(r#","max_stall_ms":{:.3},"p999_stall_ms":{:.3}"#, ms(latencies[last]), ms(p999));
    }
    println!(
        r#","collections":{},"max_pause_ms":{:.3},"total_pause_ms":{:.3}}}"#,
        thread.pauses.len(),
        ms(thread.pauses.iter().copied().max().unwrap_or_default()),
        ms(thread.pauses.iter().sum())
    );
}
