//! Loads that show what a heap takes from its process. `scripts/external/guest` and docs/limits.md run them.
//!
//! Usage: guest keep MB | leak OWNED-BYTES | rest MB SECONDS | start

use std::error::Error;
use std::time::Duration;

use gleaner::{Gc, Heap, Leaf, Mutator, Options, OutOfMemory, Root, Trace};

#[derive(Trace)]
struct Link<'m>(Option<Gc<'m, Link<'m>>>, u64);

#[derive(Trace)]
struct Owner<'m>(Option<Gc<'m, Owner<'m>>>, Leaf<Vec<u8>>);

type Lists = Root<Vec<Option<Gc<'static, Link<'static>>>>>;

/// Keeps `megabytes` in lists of 24 KB, and replaces each `rounds` times.
fn keep(m: &mut Mutator, megabytes: usize, rounds: usize) -> Result<Lists, OutOfMemory> {
    let mut lists = m.root(vec![None::<Gc<Link>>; megabytes * 1000 / 24]);
    for at in (0..lists.get(m).len()).cycle().take(lists.get(m).len() * rounds) {
        lists.get_mut(m)[at] = (0..1000).fold(None, |next, number| Some(m.alloc(Link(next, number))));
        m.safepoint()?;
    }
    Ok(lists)
}

/// Leaks objects that each own `size` bytes until memory runs out, drops them and goes on.
fn leak(m: &mut Mutator, size: usize) -> Result<(), OutOfMemory> {
    let mut leaked = m.root(None::<Gc<Owner>>);
    let error = loop {
        *leaked.get_mut(m) = Some(m.alloc(Owner(*leaked.get(m), Leaf(vec![1; size]))));
        if let Err(error) = m.safepoint() {
            break error;
        }
    };
    println!("{error}");
    drop(leaked);
    m.safepoint()?;
    keep(m, 50, 3).map(drop)
}

/// Keeps `megabytes`, and then allocates 5 KB ten times a second. Prints the processor time of each ten seconds.
fn rest(m: &mut Mutator, megabytes: usize, seconds: usize) -> Result<(), Box<dyn Error>> {
    let _lists = keep(m, megabytes, 1)?;
    for _ in 0..seconds / 10 {
        let before = processor_time();
        for _ in 0..100 {
            (0..210).for_each(|number| _ = m.alloc(Link(None, number)));
            m.safepoint()?;
            m.blocking(|| std::thread::sleep(Duration::from_millis(100)));
        }
        let (share, cycles) =
            ((processor_time() - before).as_secs_f64() * 10.0, m.heap().statistics().marking_cycles);
        println!("{share:.2}% of a processor, {cycles} cycles so far");
    }
    Ok(())
}

#[cfg(windows)]
fn processor_time() -> Duration {
    use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessTimes};
    let [mut created, mut exited, mut kernel, mut user] = [Default::default(); 4];
    // SAFETY: the handle is always valid, and each result has a place of its own.
    unsafe { GetProcessTimes(GetCurrentProcess(), &mut created, &mut exited, &mut kernel, &mut user) };
    let ticks =
        [kernel, user].map(|time| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime));
    Duration::from_nanos(100 * (ticks[0] + ticks[1]))
}

#[cfg(unix)]
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists, and `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    Heap::new(Options::new())?.attach(|m| match arguments[..] {
        ["keep", megabytes] => Ok(keep(m, megabytes.parse()?, 6).map(drop)?),
        ["leak", size] => Ok(leak(m, size.parse()?)?),
        ["rest", megabytes, seconds] => rest(m, megabytes.parse()?, seconds.parse()?),
        ["start"] => Ok(keep(m, 10, 1).map(drop)?),
        _ => Err("usage: guest keep MB | leak OWNED-BYTES | rest MB SECONDS | start".into()),
    })?
}
